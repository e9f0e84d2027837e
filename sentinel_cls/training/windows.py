"""A detector's batches: windows cut afresh from the training scenes, and their target maps."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import shapely
import torch
from torch import Tensor

from sentinel_cls.dataset.cache import Cache
from sentinel_cls.dataset.objects import SplitScene, raster_path, split_scenes
from sentinel_cls.errors import StoreError
from sentinel_cls.geo.grid import Window
from sentinel_cls.imagery import pixels
from sentinel_cls.model.peaks import CELL
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.runtime.processes import cores_per_process, map_ahead

WINDOW = 64  # input pixels
_ON_OBJECTS, _ON_MISTAKES = 0.45, 0.4  # of the windows. The others lie anywhere
_SCALES = 1.3  # the most that a window is enlarged or shrunk
_SPREAD = 0.35  # a target's variance, as a share of its object's own
_LEAST_VARIANCE = 0.4  # in cells: the smallest object still has a peak
TARGETS = 5  # maps: the peak, the three logarithms of `peaks.Detect`, and where labels are known
_GEOS = threading.Lock()  # threads may not share a prepared geometry


class Ground:
    """One scene as a detector sees it: at the resolution of the chips."""

    def __init__(self, cache: Cache, scene: SplitScene, bands: tuple[str, ...]) -> None:
        self.scene, self._bands = scene, cache.band_indices(bands)
        path = raster_path(cache.path, scene.number)
        try:
            self._raster = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise StoreError(
                f"{path} is missing or damaged. Remove its cache, and run ingest again."
            ) from error
        self.shape: tuple[int, int] = self._raster.shape[:2]
        self.factors = np.array(self.shape[::-1]) / (scene.labels.width, scene.labels.height)
        self.objects = shapely.transform(scene.objects, lambda xy: xy * self.factors)
        self.middles = scene.middles * self.factors
        self.covariances = np.array([_covariance(shape) for shape in self.objects]).reshape(
            -1, 2, 2
        )

    def read(self, window: Window) -> np.ndarray:
        """Reflectance (bands, height, width), NaN beyond the edges."""
        top, left = max(window.row, 0), max(window.column, 0)
        part = self._raster[
            top : max(window.row + window.height, 0), left : max(window.column + window.width, 0)
        ]
        values = np.full((len(self._bands), *window[2:]), np.nan, np.float32)
        inside = Window(top - window.row, left - window.column, *part.shape[:2])
        values[:, *inside.slices] = pixels.dequantise(np.moveaxis(part, 2, 0)[self._bands])
        return values

    def mask(self, split: str, window: Window) -> np.ndarray:
        columns, rows = (
            (np.arange(window[axis], window[axis] + window[axis + 2]) + 0.5) / factor
            for axis, factor in zip((1, 0), self.factors, strict=True)
        )
        return self.scene.mask(split, columns, rows)

    def is_labelled(self, places: np.ndarray) -> np.ndarray:
        """For places (..., 2), as column and row."""
        if self.scene.labels.complete:
            return np.ones(places.shape[:-1], bool)
        with _GEOS:
            return shapely.contains_xy(
                self.scene.labelled, *np.moveaxis(places / self.factors, -1, 0)
            )


def grounds_of(cache: Cache, bands: tuple[str, ...]) -> list[Ground]:
    return [Ground(cache, scene, bands) for scene in split_scenes(cache)]


def _covariance(shape: shapely.Geometry) -> np.ndarray:
    import cv2

    outline = shapely.get_coordinates(shape.convex_hull)
    moments = cv2.moments((outline - outline[0]).astype(np.float32))
    across, both, down = (
        moments[key] / max(moments["m00"], 1e-9) for key in ("mu20", "mu11", "mu02")
    )
    return np.array([[across, both], [both, down]]) + np.eye(2) / 12


@dataclass
class WindowSampler:
    """Stands in for `Sampler`. A sample is a ground's number, a column, a row and a seed."""

    grounds: list[Ground]
    batch_size: int
    steps: int
    seed: int
    mistakes: list[list[float]]  # of the last scans: ground, column, row, weight, and 1 if missed

    def __post_init__(self) -> None:
        objects, chips = [], []
        for number, ground in enumerate(self.grounds):
            scene = ground.scene
            windows = scene.windows[scene.splits == "train"]
            centres = (windows[:, :2] + windows[:, 2:] / 2)[:, ::-1] * ground.factors
            chips.append(np.insert(centres, 0, number, 1))
            objects.append(
                np.insert(ground.middles[scene.split_at(scene.middles) == "train"], 0, number, 1)
            )
        self.objects, self.chips = np.concatenate(objects), np.concatenate(chips)

    def epoch(self, epoch: int) -> np.ndarray:
        rng, count = np.random.default_rng([self.seed, epoch]), self.steps * self.batch_size
        mistakes = np.array(self.mistakes).reshape(-1, 5)
        missed, false = (mistakes[mistakes[:, 4] == kind, :4] for kind in (1, 0))

        def draw(share: float, *weighted: np.ndarray) -> np.ndarray:
            pool = np.concatenate(weighted)
            return rng.choice(pool[:, :3], round(share * count), p=pool[:, 3] / pool[:, 3].sum())

        objects, chips = (np.insert(places, 3, 1, 1) for places in (self.objects, self.chips))
        places = [
            draw(_ON_OBJECTS, objects, missed),
            draw(_ON_MISTAKES, false if len(false) else chips),
            draw(1, chips),
        ]
        chosen = rng.permutation(np.concatenate(places)[:count])
        plan = np.column_stack([chosen, rng.integers(2**31, size=count)])
        return plan.reshape(self.steps, self.batch_size, 4)


@dataclass
class WindowBatches:
    """Stands in for `Batches`: reflectance (batch, bands, side, side), and `TARGETS` maps."""

    grounds: list[Ground]
    zoom: float
    device: torch.device
    streams = True

    def __call__(self, plan: Sequence[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        workers = 1 if self.device.type == "cpu" else min(4, cores_per_process())
        with ThreadPoolExecutor(workers) as pool:
            for windows, targets in map_ahead(pool, self._batch, plan, 2 * workers):
                yield windows.to(self.device), targets.to(self.device)

    def _batch(self, samples: np.ndarray) -> tuple[Tensor, Tensor]:
        windows, targets = zip(*(self._window(*sample) for sample in samples.tolist()), strict=True)
        return torch.from_numpy(np.stack(windows)), torch.from_numpy(np.stack(targets))

    def _window(
        self, number: float, column: float, row: float, seed: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """At any offset, angle and a nearby scale. Held-out ground in it is blanked."""
        import cv2

        ground, rng, side = (
            self.grounds[int(number)],
            np.random.default_rng(int(seed)),
            round(WINDOW / self.zoom),
        )
        angle = rng.uniform(0, 2 * math.pi)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        to_ground = turn * (1, rng.choice((-1, 1))) * _SCALES ** rng.uniform(-1, 1)
        centre = (column, row) + to_ground @ rng.uniform(-0.35, 0.35, 2) * side
        reach = math.ceil(np.abs(to_ground).sum(1).max() * side / 2) + 3
        area = Window(int(centre[1]) - reach, int(centre[0]) - reach, 2 * reach, 2 * reach)
        values = np.where(ground.mask("train", area), ground.read(area), np.float32("nan"))
        # OpenCV counts from the middle of the first pixel.
        origin = centre - area[1::-1] - 0.5 + to_ground @ np.full(2, 0.5 - side / 2)
        matrix, flags = np.column_stack([to_ground, origin]), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        window = np.stack(
            [cv2.warpAffine(band, matrix, (side, side), flags=flags) for band in values]
        )

        cell = round(CELL / self.zoom)
        steps = np.arange(0, side, cell) + (cell - side) / 2
        places = centre + np.stack(np.meshgrid(steps, steps), -1) @ to_ground.T
        known = ~np.isnan(window[:, ::cell, ::cell]).all(0) & ground.is_labelled(places)
        near = np.flatnonzero((np.abs(ground.middles - centre) < reach).all(1))
        targets = np.concatenate([_targets(ground, near, places, to_ground, cell), known[None]])
        return _relit(window, rng), targets.astype(np.float32)


def _targets(
    ground: Ground, near: np.ndarray, places: np.ndarray, to_ground: np.ndarray, cell: int
) -> np.ndarray:
    """A Gaussian on each object, shaped like it, and the size of the object that is nearest."""
    if not len(near):
        return np.zeros((TARGETS - 1, *places.shape[:2]))
    gaps, covariances = places - ground.middles[near, None, None], ground.covariances[near]
    precisions = np.linalg.inv(_SPREAD * covariances + _LEAST_VARIANCE * cell**2 * np.eye(2))
    peaks = np.exp(-(gaps @ precisions[:, None] * gaps).sum(-1) / 2)
    back = np.linalg.inv(to_ground)
    sides = np.sqrt(12 * np.diagonal(back @ covariances @ back.T, axis1=1, axis2=2))  # of a box
    areas = np.maximum(shapely.area(ground.objects[near]) * abs(np.linalg.det(back)), 1)
    sizes = np.log(np.column_stack([sides, areas])).T
    return np.concatenate([peaks.max(0)[None], sizes[:, peaks.argmax(0)]])


def _relit(window: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Other light and air: a gain, and haze that is strongest in the shortest wavelengths."""
    bands = len(window)
    gain = np.exp(rng.normal(0, 0.22) + rng.normal(0, 0.06, bands))
    veil = rng.uniform(0, 1) ** 3 * 0.13 * np.linspace(1, rng.uniform(0.3, 1), bands) - rng.uniform(
        0, 0.015
    )
    gain *= 1 - 3 * veil
    return (window * gain[:, None, None] + veil[:, None, None]).astype(np.float32)


def example_windows(cache: Cache, spec: ModelSpec, count: int) -> np.ndarray:
    """Reflectance (count, bands, side, side), drawn as in training."""
    assert spec.detector
    grounds = grounds_of(cache, spec.bands)
    plan = WindowSampler(grounds, count, 1, 0, []).epoch(0)
    return next(WindowBatches(grounds, spec.detector.zoom, torch.device("cpu"))(list(plan)))[
        0
    ].numpy()
