"""One image file: its header now, its raw pixels on request, and its place in a scene."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from affine import Affine

from sentinel_cls.errors import ImageryError
from sentinel_cls.geo.grid import Grid, Window
from sentinel_cls.imagery.radiometry import valid_pixels

MAX_LAYERS = 64
MAX_SCENE_SIDE = 200_000
MAX_DECODED_BYTES = 2**31  # of a file, strip or tile that can only be decoded whole
CHIP_PIXELS = 1024 * 1024  # up to here, decoding a whole file beats reading it by window
_SAMPLE_SIDE = 16
_LARGEST_SEARCHED = 2**27  # pixels: a whole tile


@dataclass(frozen=True)
class Header:
    """What a file says of itself. Gains and biases are by layer."""

    grid: Grid
    dtype: np.dtype
    names: tuple[str | None, ...]
    nodata: float | None = None
    gains: dict[int, float] = field(default_factory=dict)
    biases: dict[int, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


class Raster(ABC):
    """An open file, whichever decoder reads it."""

    header: Header

    @abstractmethod
    def read(self, layers: Sequence[int], window: Window) -> np.ndarray:
        """Raw values (layers, height, width); 0 where the file's mask hides a pixel."""

    @abstractmethod
    def sample(self) -> np.ndarray:
        """A few hundred raw pixels from all over, as (layers, height, width)."""

    def close(self) -> None:  # noqa: B027  most rasters hold nothing open
        pass


class Decoded(Raster):
    """A file that was small or simple enough to decode at once."""

    def __init__(self, header: Header, pixels: np.ndarray) -> None:
        self.header, self.pixels = header, pixels

    def read(self, layers: Sequence[int], window: Window) -> np.ndarray:
        return self.pixels[(list(layers), *window.slices)]

    def sample(self) -> np.ndarray:
        _, height, width = self.pixels.shape
        down, across = max(1, height // _SAMPLE_SIDE), max(1, width // _SAMPLE_SIDE)
        return np.ascontiguousarray(self.pixels[:, ::down, ::across])


def sample_with_data(raster: Raster) -> tuple[np.ndarray, np.ndarray]:
    """A sample, and where it is valid. An even spread can miss the data of a masked scene."""
    header, sample = raster.header, raster.sample()
    valid, (height, width) = valid_pixels(sample, header.nodata), header.grid.whole[2:]
    if valid.any() or height * width > _LARGEST_SEARCHED:
        return sample, valid
    step = max(1, CHIP_PIXELS // width)
    for top in range(0, height, step):
        strip = raster.read(range(len(sample)), Window(top, 0, min(step, height - top), width))
        found = strip[:, valid_pixels(strip, header.nodata).any(axis=0)]
        if found.size:
            sample = found[:, None, :: math.ceil(found.shape[1] / _SAMPLE_SIDE**2)]
            break
    return sample, valid_pixels(sample, header.nodata)


def check_size(
    count: int, height: int, width: int, dtype: np.dtype, pieces: Sequence[Sequence[int]]
) -> None:
    piece = max((rows * columns for rows, columns in pieces), default=0) * count * dtype.itemsize
    if not 0 < count <= MAX_LAYERS or max(height, width) > MAX_SCENE_SIDE:
        raise ImageryError(
            f"its header gives {count} layers of {width} x {height} px. The limits are "
            f"{MAX_LAYERS} layers and {MAX_SCENE_SIDE:,} px a side: split it, or export it again."
        )
    if piece > MAX_DECODED_BYTES:
        raise ImageryError(
            f"{piece / 2**30:.1f} GB of its {width} x {height} px would be decoded at once, and "
            "the limit is 2 GB. Save it as a tiled GeoTIFF."
        )
    if dtype.kind not in "uif":
        raise ImageryError(f"its pixels are of type {dtype}. Save integers or floats.")


def is_alpha(layer: np.ndarray) -> bool:
    """Writers flag a fourth band as alpha even when it is near infrared, so look at it."""
    return bool(np.isin(layer, (0, 255, 65535)).all())


def layer_names(descriptions: Sequence[str | None], tags: dict[str, str]) -> tuple[str | None, ...]:
    # rioxarray and others keep the names in one tag, as a list in Python's notation.
    listed = re.findall(r"[\w.]+", tags.get("long_name") or tags.get("band_names") or "")
    use_list = not any(descriptions) and len(listed) == len(descriptions)
    return tuple(listed if use_list else descriptions)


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
