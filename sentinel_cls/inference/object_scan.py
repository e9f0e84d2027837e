"""A detector's scan: whole tiles go through the network, so neighbours share their convolutions."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby

import numpy as np
import rasterio
import shapely
from rasterio import features

from sentinel_cls.config.sections import PredictConfig
from sentinel_cls.geo.grid import Window
from sentinel_cls.imagery.resampling import read_resampled, resampled_shape
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.inference.backends import Predictor
from sentinel_cls.inference.drift import brightness_drift
from sentinel_cls.inference.scan import GDAL_CACHE_BYTES, Backdrop, Scan, Scanned
from sentinel_cls.inference.windows import WindowGrid
from sentinel_cls.model.peaks import CELL, Tile, one_for_each_object, scan_tile, tiles
from sentinel_cls.runtime import console
from sentinel_cls.runtime.processes import map_ahead

_TILES_IN_A_READ = 6
_CLOUD_ROWS = 256  # of the map, at a time


class ObjectScan(Scan):
    """The scene is read at the pixel size of the training chips, and the map laid back on it."""

    def run(self) -> Scanned:
        spec, grid, windows = self.model.spec, self.scene.grid, self.windows
        assert spec.detector
        zoom, chip = spec.detector.zoom, (windows.rows.chip, windows.columns.chip)
        self._shape = shape = resampled_shape(grid, chip, spec.chip_size)
        self.backdrop = Backdrop(self.scene, spec.bands, shape)
        factors, cell = (
            np.array([grid.width / shape[1], grid.height / shape[0]]),
            round(CELL / zoom),
        )
        wanted = [tile for tile in tiles(shape, zoom) if self._in_area(tile.kept, factors)]
        rows = (list(row) for _, row in groupby(wanted, lambda tile: tile.kept.row))
        reads = [
            row[at : at + _TILES_IN_A_READ]
            for row in rows
            for at in range(0, len(row), _TILES_IN_A_READ)
        ]
        logits = np.full([math.ceil(side / cell) for side in shape], np.nan, np.float32)
        tables, seen = [], []
        with (
            rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
            ThreadPoolExecutor(1) as reader,
            console.progress(self.scene.path.name[:40], len(wanted)) as advance,
        ):
            for tile, values in chain.from_iterable(map_ahead(reader, self._read_tiles, reads, 1)):
                part, table = scan_tile(self.model.backend.maps, values, tile, zoom)
                logits[
                    Window(tile.kept.row // cell, tile.kept.column // cell, *part.shape).slices
                ] = part
                tables.append(table)
                if min(values.shape[1:]) >= spec.chip_size and not np.isnan(values[:, 0, 0]).all():
                    seen.append(values[:, : spec.chip_size : 4, : spec.chip_size : 4].copy())
                advance(1)
        if seen:
            self.model.notes.log(self.scene.path, brightness_drift(np.stack(seen), spec))
        down, across = (
            (axis.centres / factor // cell).astype(int).clip(0, count - 1)
            for axis, factor, count in zip(
                (windows.rows, windows.columns), factors[::-1], logits.shape, strict=True
            )
        )
        with np.errstate(invalid="ignore"):
            scores = self._masked(spec.detector.probability(logits[np.ix_(down, across)]))
        found = one_for_each_object(tables).scaled(factors)
        return Scanned(
            scores,
            self.backdrop.picture,
            found.where(~np.isnan(scores[windows.cells_at(found.middles)])),
        )

    def _in_area(self, window: Window, factors: np.ndarray) -> bool:
        corner = np.array(window[1::-1])
        box = shapely.box(*corner * factors, *(corner + window[:1:-1]) * factors)
        return self.area is None or self.area.intersects(box)

    def _read_tiles(self, row: list[Tile]) -> list[tuple[Tile, np.ndarray]]:
        first, last = row[0].read, row[-1].read
        strip = first._replace(width=last.column + last.width - first.column)
        values = read_resampled(self.scene, self.backdrop.bands, self._shape, strip)
        self.backdrop.paint(strip, values)
        parts = (tile.read._replace(row=0, column=tile.read.column - first.column) for tile in row)
        count = len(self.model.bands)
        return [
            (tile, values[:count, *part.slices].copy())
            for tile, part in zip(row, parts, strict=True)
        ]

    def _masked(self, scores: np.ndarray) -> np.ndarray:
        """Without what lies outside the area, or amid a chip's worth of cloud."""
        rows, columns = self.windows.rows, self.windows.columns
        if self.area is not None:
            inside = not self.area.is_empty and features.geometry_mask(
                [self.area], scores.shape, self.windows.to_pixels, invert=True
            )
            scores = np.where(inside, scores, np.float32("nan"))
        for at in range(0, len(scores), _CLOUD_ROWS) if self.max_cloud is not None else ():
            tops, part = rows.cell_starts[at : at + _CLOUD_ROWS], scores[at : at + _CLOUD_ROWS]
            strip = Window(
                int(tops[0]), 0, int(np.ptp(tops)) + rows.chip, max(columns.length, columns.chip)
            )
            clouds = self.scene.clouds(strip)
            assert clouds is not None
            corners = np.stack(np.meshgrid(tops - tops[0], columns.cell_starts, indexing="ij"), -1)
            part[~self._clear(clouds, corners.reshape(-1, 2)).reshape(part.shape)] = np.nan
        return scores


def scan_scene(
    model: Predictor,
    scene: Scene,
    windows: WindowGrid,
    settings: PredictConfig,
    area: shapely.Geometry | None,
) -> Scanned:
    """A stride asks for chips, even of a detector."""
    kind = ObjectScan if model.spec.detector and not settings.stride else Scan
    return kind(model, scene, windows, area, settings.max_cloud).run()


def map_threshold(model: Predictor, settings: PredictConfig) -> float:
    if settings.threshold is not None:
        return settings.threshold
    detector, untouched = model.spec.detector, model.threshold == model.spec.threshold
    return (
        detector.rule.threshold
        if detector and untouched and not settings.stride
        else model.threshold
    )
