"""Labels as countable objects: whether they are, how large, and whose ground they lie on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from sentinel_cls.dataset.cache import Cache
from sentinel_cls.dataset.ground import read_ground
from sentinel_cls.labels.samples import SceneLabels

_FEWEST = 10
_MOST_COVER = 0.1  # of the labelled ground. More is land cover
_LEAST_SOLIDITY = 0.75  # area over the convex hull's. A ragged patch has no middle to find
_MOST_SPREAD = 8  # between the lengths of large and small objects
_LONGEST = 400  # pixels: beyond it, a detector could not see an object whole
_CELL = 4  # pixels: how finely ground is assigned to a split


def lengths(shapes: np.ndarray) -> np.ndarray:
    """The longer side of each shape's bounding box."""
    bounds = shapely.bounds(shapes).reshape(-1, 4)
    return (bounds[:, 2:] - bounds[:, :2]).max(1)


def with_extent(shapes: np.ndarray, chip_side: float) -> np.ndarray:
    """A point says nothing of its object's size, so it gets a square of a quarter of a chip."""
    squares = shapely.buffer(shapes, chip_side / 8, cap_style="square")
    return np.where(shapely.area(shapes) > 0, shapes, squares)


def labelled_ground(scene: SceneLabels, chip_side: float) -> shapely.Geometry:
    if scene.complete:
        return shapely.box(0, 0, scene.width, scene.height)
    return shapely.union_all(with_extent(np.append(scene.positives, scene.negatives), chip_side))


def are_countable(scenes: list[SceneLabels], chip_side: float) -> bool:
    """Whether the positives are sparse, compact and of one order of size, as ships or tanks are."""
    shapes = with_extent(np.concatenate([scene.positives for scene in scenes]), chip_side)
    if len(shapes) < _FEWEST:
        return False
    areas, (small, large) = shapely.area(shapes), np.percentile(lengths(shapes), [10, 90])
    return bool(
        areas.sum() < _MOST_COVER * sum(labelled_ground(s, chip_side).area for s in scenes)
        and np.median(areas / shapely.area(shapely.convex_hull(shapes))) >= _LEAST_SOLIDITY
        and large <= min(_MOST_SPREAD * small, _LONGEST)
    )


@dataclass(frozen=True)
class SplitScene:
    """A scene's labels, and the split of each place on it: that of the nearest chip."""

    number: int  # among the cache's scenes
    labels: SceneLabels
    windows: np.ndarray  # (chips, 4): row, column, height and width
    splits: np.ndarray  # (chips,)

    @property
    def chip(self) -> np.ndarray:
        """A chip's height and width in this scene's pixels."""
        return self.windows[0, 2:]

    def split_at(self, places: np.ndarray) -> np.ndarray:
        """For places (n, 2), as column and row."""
        if self._is_whole:
            return np.full(len(places), self.splits[0])
        return self.splits[self._centres.query(places, p=np.inf)[1]]

    def mask(self, split: str, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(rows, columns): whether each of those places belongs to `split`."""
        if self._is_whole:
            return np.full((len(rows), len(columns)), self.splits[0] == split)
        (xs, at_x), (ys, at_y) = (
            np.unique(v // _CELL, return_inverse=True) for v in (columns, rows)
        )
        places = (np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2) + 0.5) * _CELL
        return (self.split_at(places) == split).reshape(len(ys), len(xs))[np.ix_(at_y, at_x)]

    @cached_property
    def objects(self) -> np.ndarray:
        return with_extent(self.labels.positives, self.chip.max())

    @cached_property
    def middles(self) -> np.ndarray:
        """(objects, 2), as column and row."""
        return shapely.get_coordinates(shapely.centroid(self.objects))

    @cached_property
    def labelled(self) -> shapely.Geometry:
        ground = labelled_ground(self.labels, self.chip.max())
        shapely.prepare(ground)
        return ground

    @cached_property
    def _is_whole(self) -> bool:
        return len(set(self.splits)) == 1

    @cached_property
    def _centres(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree((self.windows[:, :2] + self.windows[:, 2:] / 2)[:, ::-1])


def split_scenes(cache: Cache) -> list[SplitScene]:
    """Those that gave any chip. None do in a cache of chip files."""
    rows: dict[str, list[int]] = {}
    for row, chip in enumerate(cache.rows):  # excluded ones too: their ground is nobody's
        rows.setdefault(chip["path"], []).append(row)
    return [
        SplitScene(
            number,
            scene,
            np.array([cache.rows[row]["window"].split() for row in own], int),
            cache.splits[own].astype(str),
        )
        for number, scene in enumerate(read_ground(cache.path) or [])
        if (own := rows.get(str(scene.path)))
    ]


def hold_objects(scenes: list[SplitScene]) -> bool:
    return bool(scenes) and are_countable([s.labels for s in scenes], scenes[0].chip.max())


def raster_path(cache_path: Path, number: int) -> Path:
    """A whole scene at the chips' resolution, int16 (height, width, bands). Ingest keeps these
    where the labels are objects, because training then cuts windows anywhere."""
    return cache_path / f"scene-{number}.npy"
