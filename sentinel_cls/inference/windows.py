"""The sliding-window grid: where a scan's chips lie, and which cell of the map each one fills."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine

from sentinel_cls.geo.grid import Grid, Window


@dataclass(frozen=True)
class Axis:
    """Cells are `stride` long and centred on their chips. They run on to the scene's edges,
    where a chip that would hang over is moved back inside."""

    length: int
    chip: int
    stride: int
    aligned: bool = False  # cells begin at the scene's edge, as a detector's own do

    @property
    def _margin(self) -> float:
        """From the start of a chip to that of its cell."""
        margin = (self.chip - self.stride) / 2
        return margin - margin % self.stride if self.aligned else margin

    @cached_property
    def _cells(self) -> range:
        margin = self._margin
        return range(
            math.floor(-margin / self.stride), math.ceil((self.length - margin) / self.stride)
        )

    @property
    def origin(self) -> float:
        """Where the first cell begins, in scene pixels."""
        return self._cells[0] * self.stride + self._margin

    @property
    def centres(self) -> np.ndarray:
        return self.origin + (np.arange(len(self._cells)) + 0.5) * self.stride

    def cell_at(self, places: np.ndarray) -> np.ndarray:
        return ((places - self.origin) // self.stride).astype(int).clip(0, len(self._cells) - 1)

    @cached_property
    def cell_starts(self) -> np.ndarray:
        """For each cell, the first pixel of its chip."""
        return (np.array(self._cells) * self.stride).clip(0, max(0, self.length - self.chip))

    @cached_property
    def starts(self) -> np.ndarray:
        """The first pixel of each distinct chip."""
        return np.unique(self.cell_starts)


@dataclass(frozen=True)
class WindowGrid:
    """The chips of a scan, and the cells of its map."""

    scene: Grid
    rows: Axis
    columns: Axis

    @classmethod
    def over(
        cls, scene: Grid, chip: tuple[int, int], stride: tuple[int, int], aligned: bool = False
    ) -> "WindowGrid":
        rows = Axis(scene.height, chip[0], stride[0], aligned)
        return cls(scene, rows, Axis(scene.width, chip[1], stride[1], aligned))

    @property
    def to_pixels(self) -> Affine:
        """From the map's cells to the scene's pixels."""
        shift = Affine.translation(self.columns.origin, self.rows.origin)
        return shift * Affine.scale(self.columns.stride, self.rows.stride)

    @property
    def transform(self) -> Affine:
        """The map's."""
        assert self.scene.transform
        return self.scene.transform * self.to_pixels

    def cells_at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the cells under places (n, 2), given as column and row."""
        return self.rows.cell_at(places[:, 1]), self.columns.cell_at(places[:, 0])

    def to_cells(self, by_chip: np.ndarray) -> np.ndarray:
        rows, columns = (
            np.searchsorted(a.starts, a.cell_starts) for a in (self.rows, self.columns)
        )
        return by_chip[np.ix_(rows, columns)]

    def window(self, row: int, column: int) -> Window:
        """The chip of a cell."""
        top, left = int(self.rows.cell_starts[row]), int(self.columns.cell_starts[column])
        return Window(top, left, self.rows.chip, self.columns.chip)
