"""Scores every chip of a scene, strip by strip, decoding the next strip meanwhile."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import rasterio
import shapely

from sentinel_cls.bands import RGB, spectral
from sentinel_cls.errors import ImageryError
from sentinel_cls.geo.grid import Window, pixels_across
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.inference.backends import OnnxBackend, Predictor
from sentinel_cls.inference.drift import brightness_drift
from sentinel_cls.inference.windows import WindowGrid
from sentinel_cls.model.peaks import CELL, Candidates
from sentinel_cls.runtime import console
from sentinel_cls.runtime.processes import map_ahead

_STRIP_BYTES = 96 * 2**20
# Holds two rows of a product's JPEG 2000 tiles, so that low strips decode each tile once.
GDAL_CACHE_BYTES = 400 * 2**20
_MIN_VALID = 0.1  # a chip with less data than this is empty
_BACKDROP_SIDE = 2800
_FINEST_METRES = 10.0


class _Strip(NamedTuple):
    window: Window
    chips: np.ndarray  # (n, 2) indices into the grid's distinct rows and columns


def make_windows(scene: Scene, model: Predictor, stride: int | None) -> WindowGrid:
    """Chips that cover as much ground as those in training."""
    spec = model.spec
    if not scene.grid.georeferenced:
        raise ImageryError(f"{scene.path}: it has no CRS, so it cannot be mapped. Georeference it.")
    metres = spec.chip_metres or np.multiply(spec.source_size, _FINEST_METRES)
    pixel = scene.grid.pixel_metres()
    notes = []
    if not spec.chip_metres:
        notes.append(Note("The training chips had no georeferencing: assumed 10 m pixels"))
    if min(pixel) > 1.5 * max(np.divide(metres, spec.chip_size)):
        notes.append(Note(f"Its pixel size, {min(pixel):.0f} m, is coarser than in training", True))
    model.notes.log(scene.path, scene.notes + notes)
    height, width = (pixels_across(metres[i], pixel[i], spec.source_size[i]) for i in (0, 1))
    if not spec.detector and (scene.grid.height < height / 2 or scene.grid.width < width / 2):
        raise ImageryError(
            f"{scene.path}: at {scene.grid.width} x {scene.grid.height} px it is far smaller than "
            f"this model's chips, {width} x {height} px here. Map a larger piece of the ground."
        )
    step = (stride, stride) if stride else (max(1, height // 2), max(1, width // 2))
    if spec.detector and not stride:
        cell = CELL / spec.detector.zoom / spec.chip_size
        step = max(1, int(cell * height + 0.5)), max(1, int(cell * width + 0.5))
    return WindowGrid.over(scene.grid, (height, width), step, bool(spec.detector and not stride))


class Backdrop:
    """A reduced picture of the scene in true colour, painted as its parts are read."""

    def __init__(self, scene: Scene, needed: tuple[str, ...], shape: tuple[int, int]) -> None:
        # The model's bands come first; the rest are only for the picture.
        extra = set(RGB) - set(needed) if set(RGB) <= set(scene.bands) else set()
        self.bands, self._step = (*needed, *spectral(extra)), math.ceil(max(shape) / _BACKDROP_SIDE)
        self.picture = np.zeros((*(math.ceil(side / self._step) for side in shape), 3), np.uint8)

    def paint(self, window: Window, values: np.ndarray) -> None:
        step = self._step
        small = values[:, -window.row % step :: step, -window.column % step :: step]
        top, left = math.ceil(window.row / step), math.ceil(window.column / step)
        part = self.picture[top : top + small.shape[1], left : left + small.shape[2]]
        part[:] = pixels.colour(small, self.bands)[: len(part), : part.shape[1]]


class Scanned(NamedTuple):
    """`scores` are float32 probabilities by cell, NaN where nothing was scored."""

    scores: np.ndarray
    backdrop: np.ndarray
    candidates: Candidates | None = None  # a detector's, in the scene's pixels


@dataclass
class Scan:
    """One pass over a scene, or over an `area` in its pixels, chip by chip."""

    model: Predictor
    scene: Scene
    windows: WindowGrid
    area: shapely.Geometry | None
    max_cloud: float | None

    def __post_init__(self) -> None:
        self.scene.require(self.model.bands)
        if self.max_cloud is not None and self.scene.clouds(Window(0, 0, 1, 1)) is None:
            raise ImageryError(
                f"{self.scene.path}: it has no SCL layer, which predict.max_cloud needs."
            )
        self.backdrop = Backdrop(self.scene, self.model.bands, self.scene.grid.whole[2:])
        shapely.prepare(self.area)

    def run(self) -> Scanned:
        wanted = self._wanted()
        scores = np.full(wanted.shape, np.nan, np.float32)
        with (
            rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
            ThreadPoolExecutor(1) as reader,
            console.progress(self.scene.path.name[:40], int(wanted.sum())) as advance,
        ):
            strips = list(self._strips(wanted))
            # For one look at the whole: a single batch may be all sea or all cloud.
            seen: list[np.ndarray] = []
            for strip, (values, clouds) in zip(
                strips, map_ahead(reader, self._read, strips, 1), strict=True
            ):
                usable = self._usable(strip, values, clouds)
                if len(corners := self._corners(strip)[usable]):
                    scores[tuple(strip.chips[usable].T)] = self._score(values, corners)
                    some = corners[:: math.ceil(len(corners) / 32)]
                    seen.append(self._chips(values, some)[:, :, ::8, ::8].copy())
                advance(len(strip.chips))
        if seen:
            self.model.notes.log(
                self.scene.path, brightness_drift(np.concatenate(seen), self.model.spec)
            )
        return Scanned(self.windows.to_cells(scores), self.backdrop.picture)

    def _wanted(self) -> np.ndarray:
        rows, columns = self.windows.rows, self.windows.columns
        wanted = np.ones((len(rows.starts), len(columns.starts)), bool)
        if (area := self.area) is not None:
            left = columns.starts + (columns.chip - columns.stride) / 2
            for row, top in enumerate(rows.starts + (rows.chip - rows.stride) / 2):
                cells = shapely.box(
                    left + 0.01, top + 0.01, left + columns.stride - 0.01, top + rows.stride - 0.01
                )
                wanted[row] = shapely.intersects(area, cells)
        return wanted

    def _strips(self, wanted: np.ndarray) -> Iterator[_Strip]:
        rows, columns = self.windows.rows, self.windows.columns
        budget = _STRIP_BYTES // (4 * len(self.backdrop.bands))
        width = min(columns.length, 12_000, budget // rows.chip)
        across = max(1, (width - columns.chip) // columns.stride + 2)
        down = max(1, (budget // width - rows.chip) // rows.stride + 1)
        for left in range(0, wanted.shape[1], across):
            for top in range(0, wanted.shape[0], down):
                part = wanted[top : top + down, left : left + across]
                chips = np.argwhere(part) + np.array([top, left])
                if len(chips):
                    y, x = rows.starts[chips[:, 0]], columns.starts[chips[:, 1]]
                    size = np.ptp(y) + rows.chip, np.ptp(x) + columns.chip
                    yield _Strip(Window(*map(int, (y.min(), x.min(), *size))), chips)

    def _read(self, strip: _Strip) -> tuple[np.ndarray, np.ndarray | None]:
        values = self.scene.read(strip.window, self.backdrop.bands)
        self.backdrop.paint(strip.window, values)
        clouds = None if self.max_cloud is None else self.scene.clouds(strip.window)
        return values[: len(self.model.bands)], clouds

    def _usable(self, strip: _Strip, values: np.ndarray, clouds: np.ndarray | None) -> np.ndarray:
        """A mask of the strip's chips that hold enough data, and are clear enough."""
        corners, side = self._corners(strip), (self.windows.rows.chip, self.windows.columns.chip)
        missing = np.isnan(values[0])
        for band in values[1:] if missing.any() else ():
            missing &= np.isnan(band)
        usable = _window_sums(missing, corners, side) <= (1 - _MIN_VALID) * side[0] * side[1]
        return usable if clouds is None else usable & self._clear(clouds, corners)

    def _clear(self, clouds: np.ndarray, corners: np.ndarray) -> np.ndarray:
        side = self.windows.rows.chip, self.windows.columns.chip
        cloudy, known = (_window_sums(mask, corners, side) for mask in (clouds == 1, clouds >= 0))
        return cloudy <= (self.max_cloud or 0) * known

    def _corners(self, strip: _Strip) -> np.ndarray:
        """(n, 2): the first row and column of each chip within its strip."""
        rows, columns = self.windows.rows.starts, self.windows.columns.starts
        return np.stack([rows[strip.chips[:, 0]], columns[strip.chips[:, 1]]], 1) - strip.window[:2]

    def _score(self, values: np.ndarray, corners: np.ndarray) -> np.ndarray:
        backend: Any = self.model.backend
        if getattr(backend, "on_gpu", False):
            side = self.windows.rows.chip, self.windows.columns.chip
            return backend.score_windows(values, corners, side)
        batches = np.array_split(corners, math.ceil(len(corners) / self.model.batch_size))
        if isinstance(backend, OnnxBackend):
            return backend.score_batches(partial(self._chips, values), batches)
        return np.concatenate([backend(self._chips(values, batch)) for batch in batches])

    def _chips(self, values: np.ndarray, corners: np.ndarray) -> np.ndarray:
        height, width = self.windows.rows.chip, self.windows.columns.chip
        size = self.model.spec.chip_size
        cuts = (
            values[:, top : top + height, left : left + width] for top, left in corners.tolist()
        )
        return np.stack([pixels.resize(chip, size, size) for chip in cuts])


def _window_sums(mask: np.ndarray, corners: np.ndarray, side: tuple[int, int]) -> np.ndarray:
    """How many pixels of each window are set."""
    if not mask.any():
        return np.zeros(len(corners), int)
    sums, (top, left) = (
        np.pad(mask.cumsum(0, np.int32).cumsum(1, np.int32), ((1, 0), (1, 0))),
        corners.T,
    )
    bottom, right = top + side[0], left + side[1]
    return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
