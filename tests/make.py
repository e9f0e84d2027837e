"""Small real files for tests."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.warp import transform_geom

from sentinel_cls.bands import ESA

UTM = "EPSG:32632"
EAST, NORTH = 500_000, 5_600_000
# Digital numbers of a forest, seen from the top of the atmosphere.
FOREST = dict(
    zip(ESA, (1150, 830, 700, 410, 660, 2040, 2760, 2650, 3180, 590, 10, 1340, 500), strict=True)
)
FOUR = ("B02", "B03", "B04", "B08")
# A network that trains in a second, with no download.
TINY = {
    "model.weights": "random",
    "model.stages": 2,
    "model.input_size": 16,
    "train.epochs": 3,
    "train.precision": "fp32",
    "train.device": "cpu",
}


def numbers(bands=ESA, shape=(16, 16), seed=0, positive=False):
    """A positive chip has less near infrared."""
    rng = np.random.default_rng(seed)
    level = np.array([FOREST[b] * (0.5 if positive and b == "B08" else 1) for b in bands])
    return (level[:, None, None] * rng.uniform(0.8, 1.2, (len(bands), *shape))).astype(np.uint16)


def place(east=0, north=0, metres=10):
    return Affine(metres, 0, EAST + east, 0, -metres, NORTH + north)


def geotiff(path, array, names=None, transform=None, crs=UTM, scales=None, offsets=None, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = array.shape
    tags = profile.pop("tags", {})
    grid = {"height": height, "width": width, "crs": crs, "transform": transform or place()}
    with rasterio.open(
        path, "w", count=count, dtype=array.dtype, **grid, **{"driver": "GTiff"} | profile
    ) as file:
        file.write(array)
        file.update_tags(**tags)
        if names:
            file.descriptions = tuple(names)
        if scales:
            file.scales, file.offsets = [scales] * count, [offsets or 0] * count
    return path


def chip(path, index, positive, bands=FOUR, shape=(16, 16)):
    """Far from every other index, on the ground and in its noise."""
    spot = place(index % 20 * 5000, index // 20 * 5000)
    return geotiff(path, numbers(bands, shape, index, positive), bands, spot)


def class_folders(root, count=60, start=0, mislabelled=0):
    """With `mislabelled`, one chip in that many looks like the other class: no score is 1."""
    for index in range(start, start + count):
        positive = index % 3 == 0
        looks = positive != bool(mislabelled and index % mislabelled == 0)
        chip(root / ("yes" if positive else "no") / f"chip_{index}.tif", index, looks)
    return root


def flat_folder(root, count=30):
    """Returns each file's name and label."""
    rows = [(f"chip_{index}.tif", int(index % 3 == 0)) for index in range(count)]
    for index, (name, label) in enumerate(rows):
        chip(root / name, index, label)
    return rows


def box(left, top, right, bottom):
    """A polygon, given in pixels of a scene at `place()`."""
    ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return {"type": "Polygon", "coordinates": [[place() * corner for corner in ring]]}


def point(column, row):
    return {"type": "Point", "coordinates": place() * (column, row)}


def geojson(path, features):
    """`features` are (geometry in UTM, properties)."""
    listed = [
        {"type": "Feature", "geometry": g and transform_geom(UTM, "EPSG:4326", g), "properties": p}
        for g, p in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": listed}))
    return path


def sets(settings):
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


def start(*arguments, env=None, **options):
    """The command line, as a process of its own."""
    command = [sys.executable, "-m", "sentinel_cls", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | (env or {}), **pipes, **options)


def python(code, *arguments, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def answers(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}", timeout=5):
            return True
    except OSError:
        return False
