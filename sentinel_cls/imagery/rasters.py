"""One image file: its header now, its raw pixels on request."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sentinel_cls.errors import ImageryError
from sentinel_cls.imagery.grid import Grid, Window
from sentinel_cls.imagery.radiometry import valid_pixels

MAX_LAYERS = 64
MAX_SCENE_SIDE = 200_000
MAX_DECODED_BYTES = 2**31  # of a file, strip or tile that can only be decoded whole
CHIP_PIXELS = 1024 * 1024  # up to here, decoding a whole file beats reading it by window
_SAMPLE_SIDE = 16
_LARGEST_SEARCHED = 2**27  # pixels: a whole tile


@dataclass(frozen=True)
class Header:
    grid: Grid
    dtype: np.dtype
    names: tuple[str | None, ...]
    nodata: float | None = None
    gains: dict[int, float] = field(default_factory=dict)
    biases: dict[int, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


class Raster(ABC):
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
            sample = found[:, None, :: -(-found.shape[1] // _SAMPLE_SIDE**2)]
            break
    return sample, valid_pixels(sample, header.nodata)


def check_size(
    count: int, height: int, width: int, dtype: np.dtype, pieces: Sequence[Sequence[int]]
) -> None:
    piece = max((rows * columns for rows, columns in pieces), default=0) * count * dtype.itemsize
    if not 0 < count <= MAX_LAYERS or max(height, width) > MAX_SCENE_SIDE:
        raise ImageryError(
            f"its header claims {count} layers of {width} x {height} px. The limits are "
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
