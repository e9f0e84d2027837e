"""Raster masks: reading them, and finding the image that each belongs to."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio import windows
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.warp import reproject

from sentinel_cls.errors import LabelError, some
from sentinel_cls.geo.grid import Grid, Window, convert
from sentinel_cls.geo.vectors import surroundings
from sentinel_cls.labels.file_names import pair_by_name
from sentinel_cls.labels.scenes import SceneFacts

NO_LABEL = -1
_COLOUR = 1 << 24  # added to the values that stand for colours


class Mask(NamedTuple):
    """A mask file, and where it lies."""

    path: Path
    grid: Grid

    @classmethod
    def open(cls, path: Path) -> "Mask":
        with _opened(path) as file:
            placed = file.crs and not file.transform.is_identity
            place = (file.crs.to_string(), file.transform) if placed else (None, None)
            return cls(path, Grid(file.height, file.width, *place))

    def read(self, window: Window | None = None) -> np.ndarray:
        """Whole numbers (height, width), and NO_LABEL at nodata and where they are negative."""
        with _opened(self.path) as file:
            part = window and windows.Window.from_slices(*window.slices)
            layers, nodata = file.read(window=part), file.nodata
        if len(layers) in (3, 4) and layers.dtype == np.uint8:
            colour = np.tensordot(np.array([1 << 16, 1 << 8, 1], np.int32), layers[:3], 1)
            grey = (layers[:3] == layers[0]).all(axis=0)
            return np.where(grey, layers[0], colour + _COLOUR)
        if len(layers) > 2:
            raise LabelError(f"{self.path} has {len(layers)} layers, and a mask has one.")
        # gdal_rasterize and Earth Engine tag the background as nodata, though it is a class.
        values = layers[0]
        valid = (values >= 0) & (values != nodata if nodata else True)
        if values.dtype.kind == "f" and (values[valid] % 1).any():
            raise LabelError(f"{self.path} holds fractions, not classes. Threshold it to 0 and 1.")
        classes = np.full(values.shape, NO_LABEL, np.int16 if values.itemsize == 1 else np.int32)
        np.copyto(classes, values, "unsafe", valid)
        return classes

    def read_on(self, grid: Grid) -> np.ndarray:
        """The mask in an image's pixels."""
        own = self.grid
        if not (own.crs and own.transform and grid.crs and grid.transform):
            if abs(own.height * grid.width / (own.width * grid.height) - 1) > 0.01:
                raise LabelError(
                    f"its mask {self.path.name} is {own.width} x {own.height} px, and it is "
                    f"{grid.width} x {grid.height} px"
                )
            rows = (np.arange(grid.height) + 0.5) * own.height // grid.height
            columns = (np.arange(grid.width) + 0.5) * own.width // grid.width
            return self.read()[rows.astype(int)][:, columns.astype(int)]
        if own == grid:
            return self.read()
        corners = convert(grid.crs, own.crs, np.array(grid.corners(grid.whole)))
        pixels = np.array(~own.transform * tuple(corners.T))[::-1].T
        margin = 2 + 0.02 * np.ptp(pixels, axis=0)  # edges bend between projections
        low, high = np.clip(
            [pixels.min(0) - margin, pixels.max(0) + margin], 0, (own.height, own.width)
        ).astype(int)
        found = np.full((grid.height, grid.width), NO_LABEL, np.int32)
        if (low < high).all():
            reproject(
                self.read(Window(*low, *(high - low))),
                found,
                src_transform=own.transform * Affine.translation(*low[::-1]),
                src_crs=own.crs,
                src_nodata=NO_LABEL,
                dst_transform=grid.transform,
                dst_crs=grid.crs,
                dst_nodata=NO_LABEL,
            )
        return found


@contextmanager
def _opened(path: Path) -> Iterator[rasterio.DatasetReader]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(path) as file,
        ):
            yield file
    except RasterioError as error:
        raise LabelError(f"Cannot read the mask {path}: {error}") from error


def value_name(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def read_all_on(masks: list[Mask], grid: Grid) -> np.ndarray:
    """Several masks as one, such as the tiles of a larger one."""
    merged = masks[0].read_on(grid)
    for mask in masks[1:]:
        values = mask.read_on(grid)
        both = (values != NO_LABEL) & (merged != NO_LABEL)
        if np.count_nonzero(both & (values != merged)) > 0.001 * np.count_nonzero(both):
            raise LabelError(
                f"its masks disagree ({some(m.path.name for m in masks)}); name each after an image"
            )
        merged = np.maximum(merged, values)
    return merged


def pair(images: list[SceneFacts], masks: list[Mask]) -> dict[Path, list[Mask]]:
    """Each image's masks: the one named after it, or else the unclaimed ones at its place."""
    by_path = {mask.path: mask for mask in masks}
    names = pair_by_name([image.path for image in images], list(by_path))
    pairs = {image: [by_path.pop(mask)] for image, mask in names.items()}
    if len(images) == len(masks) == 1:
        return {images[0].path: masks}
    # A lone mask holds for every image at its place, whatever it is called.
    free = [m for m in (masks if len(masks) == 1 else by_path.values()) if m.grid.georeferenced]
    tree = shapely.STRtree([surroundings(mask.grid, 0)[0] for mask in free])
    for path, grid, _ in images if free else ():
        if path not in pairs and grid.georeferenced:
            near = np.unique(tree.query(surroundings(grid, -0.01))[1])
            pairs |= {path: [free[index] for index in near]} if len(near) else {}
    return pairs
