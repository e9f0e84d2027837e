"""One image file: its header now, its raw pixels on request."""

import logging
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import rasterio
import tifffile
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags

from sentinel_cls.errors import ImageryError
from sentinel_cls.imagery.grid import Grid, Window

MAX_LAYERS = 64
MAX_SCENE_SIDE = 200_000
MAX_DECODED_BYTES = 2**31  # of a file, strip or tile that can only be decoded whole
_CHIP_PIXELS = 1024 * 1024  # up to here, decoding a whole file beats reading it by window
_SAMPLE_SIDE = 16

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its failures reach us as exceptions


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


class Windowed(Raster):
    """Anything that GDAL reads."""

    def __init__(self, location: str) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            self.file = file = rasterio.open(location)
        dtype = np.dtype(file.dtypes[0]) if file.count else np.dtype("uint8")
        _check_size(file.count, file.height, file.width, dtype, file.block_shapes[:1])
        self.alpha = file.colorinterp[-1] == ColorInterp.alpha and _is_alpha(
            self._sample([file.count])
        )
        self.masked = file.mask_flag_enums[0] == [MaskFlags.per_dataset]
        count = file.count - self.alpha
        placed = not file.transform.is_identity
        crs = file.crs.to_string() if file.crs and placed else None
        self.header = Header(
            Grid(file.height, file.width, crs, file.transform if placed else None),
            dtype,
            _names(file.descriptions[:count], file.tags()),
            file.nodata,
            dict(enumerate(file.scales)),
            dict(enumerate(file.offsets)),
            file.tags() | file.tags(1),
        )

    def read(self, layers: Sequence[int], window: Window) -> np.ndarray:
        area = rasterio.windows.Window(window.column, window.row, window.width, window.height)
        pixels = self.file.read([layer + 1 for layer in layers], window=area)
        if self.alpha:
            pixels[:, self.file.read(self.file.count, window=area) == 0] = 0
        elif self.masked:
            pixels[:, self.file.read_masks(1, window=area) == 0] = 0
        return pixels

    def sample(self) -> np.ndarray:
        return self._sample(list(range(1, len(self.header.names) + 1)))

    def _sample(self, indexes: list[int]) -> np.ndarray:
        height, width = self.file.shape
        if height * width <= 4 * _CHIP_PIXELS or self.file.overviews(1):
            return self.file.read(indexes, out_shape=(len(indexes), 32, 32))
        # With no overviews, an even spread would decode every tile of the scene.
        spots = [(row / 8, column / 8) for row in (1, 3, 5, 7) for column in (1, 3, 5, 7)]
        windows = [
            rasterio.windows.Window(x * width, y * height, width / 100, height / 100)
            for y, x in spots
        ]
        shape = (len(indexes), 8, 8)
        return np.hstack([self.file.read(indexes, window=w, out_shape=shape) for w in windows])

    def close(self) -> None:
        self.file.close()


def open_raster(location: str) -> Raster:
    """Choose the decoder by content: extensions lie."""
    if location.startswith("/vsizip/"):
        return Windowed(location)
    with Path(location).open("rb") as file:
        magic = file.read(4)
        if not magic:
            raise ImageryError("the file is empty. Download or export it again.")
        if not _has_sidecar(location) and magic[:2] in (b"II", b"MM"):
            file.seek(0)
            with tifffile.TiffFile(file) as tiff:
                if raster := _decode_tiff(tiff):
                    return raster
    if magic[:2] == b"\xff\xd8" or magic == b"\x89PNG":
        return _decode_picture(location)
    if magic[:2] not in (b"II", b"MM", b"\0\0", b"\xff\x4f"):
        # GDAL would also follow a text file, such as a VRT, to other files and hosts.
        raise ImageryError("it is not a TIFF, JPEG 2000, JPEG or PNG image. Export it again.")
    return Windowed(location)


def _has_sidecar(location: str) -> bool:
    stem, suffix = location.rpartition(".")[::2]
    world = f"{stem}.{suffix[:1]}{suffix[-1:]}w"
    return any(Path(name).exists() for name in (f"{location}.aux.xml", f"{location}.msk", world))


def _check_size(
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


def _is_alpha(layer: np.ndarray) -> bool:
    """Writers flag a fourth band as alpha even when it is near infrared, so look at it."""
    return bool(np.isin(layer, (0, 255, 65535)).all())


def _names(descriptions: Sequence[str | None], tags: dict[str, str]) -> tuple[str | None, ...]:
    # rioxarray and others keep the names in one tag, as a list in Python's notation.
    listed = re.findall(r"[\w.]+", tags.get("long_name") or tags.get("band_names") or "")
    use_list = not any(descriptions) and len(listed) == len(descriptions)
    return tuple(listed if use_list else descriptions)


def _decode_picture(location: str) -> Raster:
    data = Path(location).read_bytes()
    height, width = _picture_size(data)
    if _has_sidecar(location) or height * width > 16 * _CHIP_PIXELS:
        return Windowed(location)
    cut_off = data[:1] == b"\xff" and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda")
    pixels = None if cut_off else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ImageryError("the picture is cut off or damaged. Download or export it again.")
    layers = np.atleast_3d(pixels).transpose(2, 0, 1)
    if len(layers) == 4:
        layers = layers[:3] * (layers[3] > 0)
    header = Header(Grid(*layers.shape[1:]), layers.dtype, (None,) * len(layers))
    return Decoded(header, layers[::-1])  # OpenCV keeps blue first


def _picture_size(data: bytes) -> tuple[int, int]:
    from io import BytesIO

    from PIL import JpegImagePlugin, PngImagePlugin

    reader = JpegImagePlugin.JpegImageFile if data[:1] == b"\xff" else PngImagePlugin.PngImageFile
    width, height = reader(BytesIO(data)).size
    return height, width


def _decode_tiff(tiff: tifffile.TiffFile) -> Raster | None:
    """Plain arrays, which GDAL misreads, and simple GeoTIFF chips, where it is far slower."""
    page = tiff.pages.first
    if not any(tag in page.tags for tag in (33922, 34264, 34735, 42112)):
        return _decode_array(tiff)
    count, height, width = page.samplesperpixel, page.imagelength, page.imagewidth
    grid = _simple_grid(page)
    if not grid or height * width > _CHIP_PIXELS or len(tiff.pages) > 1 or not _is_plain(page):
        return None
    dtype = np.dtype(page.dtype).newbyteorder("=")
    _check_size(count, height, width, dtype, [(page.tilelength, page.tilewidth)])
    pixels = page.asarray(squeeze=False, maxworkers=1)
    pixels = np.moveaxis(pixels, -1, 0).reshape(count, height, width)
    nodata = page.tags.valueof(42113)
    names, gains, biases, tags = _gdal_metadata(page.tags.valueof(42112) or "<_/>", count)
    header = Header(grid, dtype, names, float(nodata) if nodata else None, gains, biases, tags)
    return Decoded(header, pixels)


def _is_plain(page: tifffile.TiffPage) -> bool:
    """No palette, no colour space, no alpha and no missing tiles."""
    return page.photometric in (1, 2) and not any(page.extrasamples) and all(page.databytecounts)


def _simple_grid(page: tifffile.TiffPage) -> Grid | None:
    """The grid, if it is north-up in a CRS with an EPSG code. All else is GDAL's business."""
    size, tie, directory = (page.tags.valueof(tag) for tag in (33550, 33922, 34735))
    if size is None or tie is None or directory is None or len(tie) != 6:
        return None
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    code = keys.get(3072 if keys.get(1024) == 1 else 2048, 32767)
    if keys.get(1025, 1) != 1 or not 0 < code < 32767 or 3075 in keys or size[1] <= 0:
        return None
    transform = Affine(
        size[0], 0, tie[3] - tie[0] * size[0], 0, -size[1], tie[4] + tie[1] * size[1]
    )
    return Grid(page.imagelength, page.imagewidth, f"EPSG:{code}", transform)


@lru_cache(maxsize=64)
def _gdal_metadata(xml: str, count: int) -> tuple[Any, ...]:
    roles: dict[str | None, dict[int, str]] = {"description": {}, "scale": {}, "offset": {}}
    tags = {}
    for item in ElementTree.fromstring(xml).iter("Item"):
        layer, role = int(item.get("sample", 0)), item.get("role")
        if role in roles:
            roles[role][layer] = item.text or ""
        elif layer == 0:
            tags[item.get("name", "")] = item.text or ""
    names = _names([roles["description"].get(layer) for layer in range(count)], tags)
    gains, biases = ({i: float(v) for i, v in roles[r].items()} for r in ("scale", "offset"))
    return names, gains, biases, tags


def _decode_array(tiff: tifffile.TiffFile) -> Raster:
    series = tiff.series
    if tiff.pages.first.photometric == tifffile.PHOTOMETRIC.PALETTE:
        raise ImageryError("it holds a colour palette, not bands. Export it as RGB.")
    if len({part.shape for part in series}) > 1:
        raise ImageryError("its pages differ in size. Save one file per band, or one stack.")
    shape = [side for side in (len(series), *series[0].shape) if side > 1]
    if len(shape) > 3:
        raise ImageryError(f"it holds an array of shape {tuple(shape)}. Save one image per file.")
    shape = [1] * (3 - len(shape)) + shape
    bands_last = _bands_are_last(shape)
    count, height, width = np.roll(shape, 1).tolist() if bands_last else shape
    _check_size(count, height, width, series[0].dtype, [(height, width)])
    pixels = np.stack([part.asarray(maxworkers=1) for part in series]).reshape(shape)
    pixels = pixels.transpose(2, 0, 1) if bands_last else pixels
    if count == 4 and pixels.dtype == np.uint8 and _is_alpha(pixels[3]):
        pixels = pixels[:3] * (pixels[3] > 0)
    nodata = tiff.pages.first.tags.valueof(42113)
    names = (None,) * len(pixels)
    return Decoded(
        Header(Grid(height, width), pixels.dtype, names, nodata and float(nodata)), pixels
    )


def _bands_are_last(shape: list[int]) -> bool:
    """tifffile keeps an array's shape and not its meaning."""
    first, middle, last = shape
    if first == last:
        raise ImageryError(
            f"in an array of shape {tuple(shape)} the bands could come first or last. "
            "Save it as a GeoTIFF."
        )
    if middle in (first, last) and max(first, last) <= 13 and first > 1:
        return first == middle  # a tiny square chip, which may have more bands than rows
    return last < first
