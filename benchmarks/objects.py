"""Finding objects on held-out scenes. `predict`'s output is scored here, apart from the report."""

import json
import math
from argparse import Namespace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from affine import Affine
from PIL import Image
from rasterio.warp import transform_geom
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import sentinel_cls
from benchmarks.common import Table, command, files_to_model, versions, write_scene
from sentinel_cls.bands import RGB
from sentinel_cls.dataset.inputs import DEMO_SCENE
from sentinel_cls.geo.grid import WGS84
from sentinel_cls.runtime.console import log

_FOLDS, _TOLERANCE = 3, 3  # pixels
_PASTED, _DECOYS = "Industrial", ("Residential", "PermanentCrop", "Highway", "AnnualCrop")


def run(options: Namespace, scratch: Path) -> Table:
    ships, sources = options.samples / "ships", versions(scratch)
    tasks = {
        "ships": (ships / "scenes", ships / "ships.geojson", options.folds or _FOLDS),
        "pasted estates": (*_paste(options.eurosat, scratch / "estates"), 1),
    }
    header = (
        "Task",
        "Version",
        "Objects",
        "Found",
        "False",
        "F1",
        "By fold",
        "The report's",
        "To a model, s",
    )
    table = Table("Object F1 on held-out scenes", header)
    for (task, (folder, labels, folds)), (version, source) in product(
        tasks.items(), sources.items()
    ):
        if source and task == "ships" and not options.whole:
            continue
        scenes = sorted(folder.glob("*.tif"))
        rows = np.array([_fold(scenes[k::_FOLDS], labels, scratch, source) for k in range(folds)])
        total = rows[:, :3].sum(0).astype(int)
        by_fold, reported = (
            " ".join(f"{v:.2f}" for v in vs) for vs in (_f1(*rows[:, :3].T), rows[:, 3])
        )
        table.add(
            task,
            version,
            *total,
            f"{_f1(*total):.3f}",
            by_fold,
            "" if source else reported,
            f"{rows[:, 4].mean():.0f}",
        )
        table.metrics[f"{task}/{version}/f1"] = _f1(*total)
    return table


def _f1(objects: Any, found: Any, false: Any) -> Any:
    return 2 * found / (objects + found + false)


def _fold(
    held_out: list[Path], labels: Path, scratch: Path, source: Path | None
) -> tuple[float, ...]:
    """The objects, those found, the false detections, the report's F1, and the seconds."""
    work, region, outlines = scratch / "work", scratch / "region.geojson", []
    for path in held_out:
        with rasterio.open(path) as scene:
            outlines.append(transform_geom(scene.crs, WGS84, shapely.box(*scene.bounds)))
    _write_features(region, outlines)
    settings = f"data.labels={labels} data.unlabelled=negative split.test_region={region}"
    seconds = files_to_model(work, "--data", held_out[0].parent, "--set", settings, source=source)
    reported = math.nan if source else command("evaluate", work).result["map"]["f1"]
    maps = command("predict", work, *held_out, "--out", work / "out", source=source).result["maps"]
    counts = np.sum([_count(Path(m["scene"]), labels, Path(m["detections"])) for m in maps], 0)
    log.info(f"    {counts}, reported {reported:.3f}, {seconds:.0f} s")
    return *counts, reported, seconds


def _count(path: Path, labels: Path, detections: Path) -> tuple[int, int, int]:
    with rasterio.open(path) as scene:
        ground, reach, crs = shapely.box(*scene.bounds), _TOLERANCE * scene.res[0], scene.crs

    def near(file: Path) -> np.ndarray:
        centre = shapely.geometry.shape(transform_geom(crs, WGS84, ground)).buffer(0.1)
        shapes = (
            shapely.geometry.shape(f["geometry"]) for f in json.loads(file.read_text())["features"]
        )
        moved = (
            shapely.geometry.shape(transform_geom(WGS84, crs, s))
            for s in shapes
            if centre.intersects(s)
        )
        return np.array([shape for shape in moved if ground.intersects(shape.centroid)], object)

    objects, middles = near(labels), shapely.centroid(near(detections))
    pairs = shapely.distance(middles[:, None], objects) <= reach
    found = int((maximum_bipartite_matching(csr_array(pairs)) >= 0).sum()) if pairs.size else 0
    return len(objects), found, len(middles) - found


def _write_features(path: Path, geometries: list[Any]) -> None:
    listed = [
        {"type": "Feature", "geometry": dict(g), "properties": {"label": 1}} for g in geometries
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": listed}))


def _paste(eurosat: Path, folder: Path) -> tuple[Path, Path]:
    """Nine parts of the demo scene, with discs of 30 to 56 px cut from EuroSAT: industrial estates
    to find, and as many of other kinds, so that a pasted edge tells nothing."""
    folder.mkdir()
    demo, rng, outlines = sentinel_cls.read(DEMO_SCENE), np.random.default_rng(0), []
    ground = demo.reflectance[[demo.bands.index(band) for band in RGB]]
    with rasterio.open(DEMO_SCENE / "B04.tif") as file:
        crs, transform, side = file.crs, file.transform, min(file.shape) // 3
    pools = [
        iter(rng.permutation(sorted(f for k in kinds for f in (eurosat / k).glob("*.jpg"))))
        for kinds in ((_PASTED,), _DECOYS)
    ]
    for row, column in product(range(3), repeat=2):
        values = ground[
            :, row * side : (row + 1) * side, column * side : (column + 1) * side
        ].copy()
        place = transform * Affine.translation(column * side, row * side)
        spots = rng.permutation(list(product(range(0, side - 80, 80), repeat=2)))[:16]
        for number, (top, left) in enumerate(spots + rng.integers(16, size=spots.shape)):
            chip = np.asarray(Image.open(next(pools[number % 2]))).transpose(2, 0, 1) * (
                0.275 / 255
            )
            radius = rng.uniform(15, 28)
            share = (radius - np.hypot(*(np.indices((64, 64)) - 31.5)) + 1).clip(0, 2) / 2
            part = values[:, top : top + 64, left : left + 64]
            part += share * (chip - part)
            if number % 2 == 0:
                disc = shapely.Point(place * (left + 32, top + 32)).buffer(radius * place.a)
                outlines.append(transform_geom(crs, WGS84, disc))
        write_scene(folder / f"part_{row}{column}.tif", values, RGB, crs=crs, transform=place)
    _write_features(labels := folder.with_suffix(".geojson"), outlines)
    return folder, labels
