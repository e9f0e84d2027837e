"""A full-size tile, scanned with the demo's recommended export."""

import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import rasterio

import sentinel_cls
from benchmarks.common import Table, command
from sentinel_cls.bands import L2A
from sentinel_cls.dataset.inputs import DEMO_SCENE
from sentinel_cls.geo.grid import Window
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.inference.scan import make_windows

_SIDE, _STRIDE = 10_980, 32
_FORMATS = {
    "GeoTIFF": ("tif", {"driver": "GTiff", "tiled": True, "compress": "deflate", "predictor": 2}),
    "JPEG 2000": ("jp2", {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "YES"}),
}


def run(options: Namespace, scratch: Path) -> Table:
    command("ingest", scratch)
    command("train", scratch, "--set", f"model.bands={','.join(L2A)}")
    file = command("export", scratch).result["recommended"]
    model = sentinel_cls.load(file)
    header = ("Format", "Chips", "Reading, s", "Inference, s", "Scan, s", "Scan / sum", "Peak MB")
    table = Table(f"{_SIDE:,} px square, 12 bands, stride {_STRIDE}, {Path(file).name}", header)
    for name, (suffix, profile) in _FORMATS.items():
        tile = _build_tile(scratch / suffix, suffix, profile)
        started = time.perf_counter()
        with Scene(tile, ReadOptions()) as scene:
            for row in range(0, _SIDE, 128):
                scene.read(Window(row, 0, min(128, _SIDE - row), _SIDE))
            reading = time.perf_counter() - started
            windows = make_windows(scene, model, _STRIDE)
            size = model.spec.chip_size
            batch = np.stack(
                [scene.read(Window(600, size * i, size, size)) for i in range(model.batch_size)]
            )
        chips = len(windows.rows.starts) * len(windows.columns.starts)
        started = time.perf_counter()
        for _ in range(chips // len(batch)):
            model.backend(batch)
        inference = time.perf_counter() - started
        arguments = (
            "--model",
            file,
            "--out",
            scratch / f"map-{suffix}.tif",
            "--set",
            f"predict.stride={_STRIDE}",
        )
        scan = command("predict", scratch, tile, *arguments)
        ratio = scan.seconds / (reading + inference)
        seconds = (f"{value:.1f}" for value in (reading, inference, scan.seconds))
        table.add(name, f"{chips:,}", *seconds, f"{ratio:.2f}", f"{scan.megabytes:.0f}")
        table.metrics |= {f"{suffix}/ratio": ratio, f"{suffix}/peak_megabytes": scan.megabytes}
    return table


def _build_tile(folder: Path, suffix: str, profile: dict[str, object]) -> Path:
    """The demo scene, repeated, with each band at its own resolution."""
    folder.mkdir()
    for band in L2A:
        with rasterio.open(DEMO_SCENE / f"{band}.tif") as source:
            side, patch = int(_SIDE * 10 / source.res[0]), source.read(1)
            transform = rasterio.transform.from_origin(399_960, 4_200_000, *source.res)
            grid = {"height": side, "width": side, "crs": source.crs, "transform": transform}
        with rasterio.open(
            folder / f"{band}.{suffix}", "w", count=1, dtype="uint16", **grid, **profile
        ) as target:
            target.write(np.tile(patch, (9, 9))[:side, :side], 1)
    return folder
