"""Lays a band file over a scene's finest grid."""

import numpy as np
from affine import Affine

from sentinel_cls.errors import ImageryError
from sentinel_cls.imagery.grid import Grid, Window


class Placement:
    """Which pixel of a file lies under the centre of each pixel of a window on the scene's grid.

    Nearest-pixel lookup keeps nodata sharp, and makes a window equal to that part of the whole.
    """

    def __init__(self, scene: Grid, file: Grid, window: Window) -> None:
        self.window, self.lookup = window, None
        inside = (
            min(window.row, window.column) >= 0
            and window.row + window.height <= scene.height
            and window.column + window.width <= scene.width
        )
        if inside and (file is scene or file == scene):
            return
        if scene.transform and file.transform:
            to_file = ~file.transform * scene.transform
        else:
            to_file = Affine.scale(file.width / scene.width, file.height / scene.height)
        if abs(to_file.b) + abs(to_file.d) > 1e-6:
            raise ImageryError("its band files are rotated against each other. Reproject them.")
        rows = (np.arange(window.height) + window.row + 0.5) * to_file.e + to_file.f
        columns = (np.arange(window.width) + window.column + 0.5) * to_file.a + to_file.c
        self.outside = (rows < 0) | (rows >= file.height), (columns < 0) | (columns >= file.width)
        rows = rows.clip(0, file.height - 1).astype(int)
        columns = columns.clip(0, file.width - 1).astype(int)
        top, left = int(rows.min()), int(columns.min())
        self.window = Window(top, left, int(rows.max()) - top + 1, int(columns.max()) - left + 1)
        self.lookup = rows - top, columns - left

    def spread(self, values: np.ndarray) -> np.ndarray:
        if self.lookup is None:
            return values
        values = values.take(self.lookup[1], axis=2).take(self.lookup[0], axis=1)
        values[:, self.outside[0]] = np.nan
        values[:, :, self.outside[1]] = np.nan
        return values
