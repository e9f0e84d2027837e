"""Scattered points from a STAC API on loopback with 50 ms of latency, against a rasterio loop."""

import json
import multiprocessing
import sys
import time
import warnings
from argparse import Namespace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.common import Table, command, python
from tests import make, stac

_POINTS, _LATENCY = 1000, 0.05
_PLAIN_POINTS = 100  # the loop costs the same for each point, and would take half an hour
_SIDE, _BLOCK = 10_980, 512  # a whole tile, in the Planetary Computer's blocks
_BANDS, _DATES = ("B02", "B03", "B04", "B08", "B11"), 3
_CHIP = 64
_AREAS = 2500, 10_000  # pixels square


def run(options: Namespace, scratch: Path) -> Table:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=_serve, args=(theirs,), daemon=True)
    server.start()
    try:
        url, hrefs = ours.recv()
        pixels = np.random.default_rng(0).integers(_CHIP, _SIDE - _CHIP, (_POINTS, 2)) // 2 * 2
        features = [(make.point(*p), {"label": n % 2}) for n, p in enumerate(pixels.tolist())]
        labels = make.geojson(scratch / "points.geojson", features)
        title = (
            f"{_POINTS:,} points on a tile, {_DATES} dates, {len(_BANDS)} bands and SCL, "
            f"{_LATENCY * 1000:.0f} ms for each request"
        )
        table = Table(title, ("How", "Seconds", "Requests", "MB read", "Peak MB", "Speed-up"))

        def traffic() -> np.ndarray:
            ours.send(None)
            return np.array(ours.recv())

        sample = pixels[:_PLAIN_POINTS].tolist()
        (scratch / "job.json").write_text(json.dumps({"hrefs": hrefs, "pixels": sample}))
        plain, scale = python("benchmarks.fetch", scratch / "job.json"), _POINTS / len(sample)
        seconds, (requests, size) = plain.result * scale, traffic() * scale
        name = f"A rasterio loop (from {len(sample)} points)"
        table.add(name, f"{seconds:.0f}", f"{requests:,.0f}", f"{size / 1e6:,.0f}", "", "1")

        usual = {"fetch.catalog": url, "fetch.dates": "2024", "fetch.bands": _BANDS}
        done = command("fetch", scratch, *make.sets(usual | {"data.labels": str(labels)}))
        requests, size = traffic()
        facts = f"{requests:,}", f"{size / 1e6:,.0f}", f"{done.megabytes:.0f}"
        table.add("fetch", f"{done.seconds:.0f}", *facts, f"{seconds / done.seconds:.1f}")
        table.metrics["speed_up"] = seconds / done.seconds

        for side in _AREAS if options.whole else ():
            square = make.box(_CHIP, _CHIP, _CHIP + side, _CHIP + side)
            area = make.geojson(scratch / "area.geojson", [(square, {})])
            done = command("fetch", scratch, *make.sets(usual | {"fetch.area": str(area)}))
            requests, size = traffic()
            facts = f"{requests:,}", f"{size / 1e6:,.0f}", f"{done.megabytes:.0f}"
            table.add(f"fetch.area, {side / 100:.0f} km square", f"{done.seconds:.0f}", *facts, "")
            table.metrics[f"area_{side}/peak_megabytes"] = done.megabytes
    finally:
        server.terminate()
    return table


def _serve(pipe: Connection) -> None:
    """In a process of its own. Noise compresses as badly as real ground does."""
    with stac.Server(latency=_LATENCY) as server:
        layers = stac.layers(0, 1098, ("B04", "B11"), clouds=0.2)
        layers = {band: np.tile(values, (10, 10)) for band, values in layers.items()}
        first = server.add("0", "2024-07-01T10:00:00Z", layers, block=_BLOCK)["assets"]
        server.items.clear()
        hrefs = []
        for day in range(_DATES):
            # A small item, made to point at the whole tile's files under addresses of its own.
            item = server.add(
                f"day{day}", f"2024-07-0{day + 1}T10:00:00Z", stac.layers(0, 2, _BANDS)
            )
            item["geometry"] = stac.outline(make.EAST, make.NORTH, _SIDE, _SIDE, 32632)
            hrefs.append({})
            for band in ("SCL", *_BANDS):
                like = first[stac.KEYS[band if band in layers else "B04"]]["href"]
                hrefs[-1][band] = href = item["assets"][stac.KEYS[band]]["href"]
                server.files[href.removeprefix(server.url)] = server.files[like[len(server.url) :]]
        pipe.send((server.url, hrefs))
        while True:
            pipe.recv()
            pipe.send((len(server.requests), server.bytes_sent))
            server.requests, server.bytes_sent = [], 0


def _plain_loop(job: Path) -> float:
    """As a notebook would, with GDAL's usual settings for COGs. Only the loop itself is timed."""
    given = json.loads(job.read_text())
    started = time.perf_counter()
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of pixels that are never clear
        for number, pixel in enumerate(given["pixels"]):
            x, y = make.place() * pixel
            bounds = x - 5 * _CHIP, y - 5 * _CHIP, x + 5 * _CHIP, y + 5 * _CHIP
            dates = []
            for hrefs in given["hrefs"]:
                layers = []
                for href in hrefs.values():
                    with rasterio.open(href) as file:
                        window = file.window(*bounds)
                        layers.append(file.read(1, window=window, out_shape=(_CHIP, _CHIP)))
                dates.append(np.where(np.isin(layers[0], (4, 5, 6)), layers[1:], np.nan))
            chip = np.nan_to_num(np.nanmedian(dates, axis=0)).astype(np.uint16)
            make.geotiff(job.parent / "plain" / f"{number}.tif", chip)
    return time.perf_counter() - started


if __name__ == "__main__":
    print(_plain_loop(Path(sys.argv[1])))
