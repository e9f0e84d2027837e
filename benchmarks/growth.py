"""How ingest grows: its memory with the number of chips, and its time with crowded points."""

import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from affine import Affine

from benchmarks.common import Finished, Table, command

CHIPS, POINTS = (20_000, 200_000), (5_000, 50_000)
_BANDS, _LEVELS = ("B02", "B03", "B04", "B08"), (500, 700, 400, 2600)
_PLACE, _SCENE = Affine(10, 0, 400_000, 0, -10, 5_600_000), 2048


def run(options: Namespace, scratch: Path) -> Table:
    table = Table("Growth of ingest", ("Labels", "Count", "Seconds", "Peak MB", "In training"))
    for name, counts, write in (("chips", CHIPS, write_chips), ("points", POINTS, write_points)):
        runs: list[Finished] = []
        for count in counts:
            write(data := scratch / name, count)
            runs.append(done := command("ingest", scratch / "work", "--data", data))
            share = f"{done.result['splits']['train'] / count:.0%}"
            table.add(name, f"{count:,}", f"{done.seconds:.1f}", f"{done.megabytes:.0f}", share)
            shutil.rmtree(data)
            shutil.rmtree(scratch / "work")
        (small, large), added = runs, counts[1] - counts[0]
        growth, each = large.seconds / small.seconds, (large.megabytes - small.megabytes) / added
        table.add(
            name, f"{counts[1] // counts[0]}x", f"{growth:.1f}x", f"{1000 * each:.1f} KB each", ""
        )
        table.metrics |= {f"{name}/time_growth": growth, f"{name}/kb_each": 1000 * each}
    return table


def write_chips(folder: Path, count: int) -> None:
    """Class folders of small georeferenced chips, each with its own place and pixels."""
    template = _write_image(folder / "template.tif", 8)
    data = bytearray(template.read_bytes())
    with tifffile.TiffFile(template) as tiff:
        page = tiff.pages.first
        tie_point = np.frombuffer(data, "<f8", 6, page.tags["ModelTiepointTag"].valueoffset)
        pixels = np.frombuffer(data, "<u2", 2, page.dataoffsets[0])
    template.unlink()
    for name in ("yes", "no"):
        (folder / name).mkdir()
    for index in range(count):
        row, column = divmod(index, 500)
        tie_point[3:5], pixels[:] = _PLACE * (30 * column, 30 * row), (300 + row, 300 + column)
        (folder / ("no" if index % 5 else "yes") / f"chip_{index}.tif").write_bytes(data)


def write_points(folder: Path, count: int) -> None:
    """One scene, and points all over it that are positive in diagonal stripes."""
    _write_image(folder / "scene.tif", _SCENE)
    columns, rows = np.random.default_rng(0).uniform(0, _SCENE, (2, count))
    points = np.stack([*_PLACE * (columns, rows), (columns + rows) // 200 % 3 == 0], axis=1)
    np.savetxt(folder / "points.csv", points, "%.0f", ",", header="x,y,label", comments="")


def _write_image(path: Path, side: int) -> Path:
    path.parent.mkdir()
    noise = np.random.default_rng(0).uniform(0.8, 1.2, (len(_BANDS), side, side))
    shape = {"count": len(_BANDS), "height": side, "width": side, "dtype": "uint16"}
    with rasterio.open(path, "w", crs="EPSG:32632", transform=_PLACE, **shape) as file:
        file.descriptions = _BANDS
        file.write((noise * np.reshape(_LEVELS, (-1, 1, 1))).astype(np.uint16))
    return path
