"""TIFF files that tifffile reads better or faster than GDAL."""

import logging
import os
import struct
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from affine import Affine

from sentinel_cls.errors import ImageryError
from sentinel_cls.geo.grid import Grid
from sentinel_cls.imagery.rasters import (
    CHIP_PIXELS,
    Decoded,
    Header,
    Raster,
    check_size,
    is_alpha,
    layer_names,
)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its failures reach us as exceptions


_PIXEL_SIZE, _TIE_POINT, _MATRIX, _GEO_KEYS, _GEO_TEXT = 33550, 33922, 34264, 34735, 34737
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_PLACING = (_PIXEL_SIZE, _TIE_POINT, _GEO_KEYS)


@dataclass(frozen=True)
class _Template:
    """The layout of an uncompressed chip. The chips of one export differ only in their pixels and
    their place, and parsing the same tags again would be half the work of reading each."""

    start: np.ndarray  # the bytes before the pixels
    fixed: np.ndarray  # False at those that say where the chip lies
    placing: list[tuple[str, int]]  # the format and offset of each such value
    dtype: np.dtype
    shape: tuple[int, ...]
    header: Header

    @classmethod
    def of(cls, file: BinaryIO, page: tifffile.TiffPage, header: Header) -> "_Template":
        order, tags = page.parent.byteorder, page.tags
        file.seek(0)
        start = np.frombuffer(file.read(page.dataoffsets[0]), np.uint8)
        fixed = np.ones(len(start), bool)
        for tag in filter(None, map(tags.get, (*_PLACING, _GEO_TEXT))):
            fixed[tag.valueoffset : tag.valueoffset + tag.valuebytecount] = False
        placing = [
            (f"{order}{tags[c].count}{tags[c].dataformat[1:]}", tags[c].valueoffset)
            for c in _PLACING
        ]
        return cls(start, fixed, placing, header.dtype.newbyteorder(order), page.shaped, header)

    def decode(self, file: BinaryIO) -> Raster | None:
        start = file.read(len(self.start))
        if (
            len(start) < len(self.start)
            or (self.fixed & (np.frombuffer(start, np.uint8) != self.start)).any()
        ):
            return None
        placing = [struct.unpack_from(layout, start, offset) for layout, offset in self.placing]
        grid = _simple_grid(self.header.grid.height, self.header.grid.width, *placing)
        pixels = (
            np.frombuffer(file.read(), self.dtype)
            .reshape(self.shape)
            .astype(self.header.dtype, copy=False)
        )
        return Decoded(replace(self.header, grid=grid), _layers(pixels)) if grid else None


_templates: dict[int, _Template] = {}  # by the size of the file


def decode_tiff(file: BinaryIO) -> Raster | None:
    """Plain arrays, which GDAL misreads, and simple GeoTIFF chips, where it is far slower."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if (template := _templates.get(size)) and (raster := template.decode(file)):
        return raster
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if not any(tag in page.tags for tag in (_TIE_POINT, _MATRIX, _GEO_KEYS, _GDAL_METADATA)):
            return _decode_array(tiff)
        header = _simple_header(page) if len(tiff.pages) == 1 and _is_plain(page) else None
        if header is None:
            return None
        # With the pixels as they are at the very end, every tag lies before them.
        if page.is_final and page.dataoffsets[0] + page.nbytes == size:
            if len(_templates) > 32:
                _templates.clear()
            _templates[size] = _Template.of(file, page, header)
        return Decoded(header, _layers(page.asarray(squeeze=False, maxworkers=1)))


def _layers(pixels: np.ndarray) -> np.ndarray:
    """From tifffile's five axes, of which the first or the last holds the bands."""
    return pixels.transpose(4, 0, 1, 2, 3).reshape(-1, *pixels.shape[2:4])


def _simple_header(page: tifffile.TiffPage) -> Header | None:
    count, height, width = page.samplesperpixel, page.imagelength, page.imagewidth
    grid = _simple_grid(height, width, *map(page.tags.valueof, _PLACING))
    if not grid or height * width > CHIP_PIXELS:
        return None
    dtype = np.dtype(page.dtype).newbyteorder("=")
    check_size(count, height, width, dtype, [(page.tilelength, page.tilewidth)])
    nodata = page.tags.valueof(_GDAL_NODATA)
    names, gains, biases, tags = _gdal_metadata(page.tags.valueof(_GDAL_METADATA) or "<_/>", count)
    return Header(grid, dtype, names, float(nodata) if nodata else None, gains, biases, tags)


def _is_plain(page: tifffile.TiffPage) -> bool:
    """No palette, no colour space, no alpha and no missing tiles."""
    return page.photometric in (1, 2) and not any(page.extrasamples) and all(page.databytecounts)


def _simple_grid(height: int, width: int, size: Any, tie: Any, directory: Any) -> Grid | None:
    """The grid, if it is north-up in a CRS with an EPSG code. All else is GDAL's business."""
    if size is None or tie is None or directory is None or len(tie) != 6:
        return None
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    projected, pixel_is_area = keys.get(1024) == 1, keys.get(1025, 1) == 1
    own_projection = 3075 in keys
    code = keys.get(3072 if projected else 2048, 0)  # 32767 is "user-defined"
    if not pixel_is_area or own_projection or not 0 < code < 32767 or size[1] <= 0:
        return None
    transform = Affine(
        size[0], 0, tie[3] - tie[0] * size[0], 0, -size[1], tie[4] + tie[1] * size[1]
    )
    return Grid(height, width, f"EPSG:{code}", transform)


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
    names = layer_names([roles["description"].get(layer) for layer in range(count)], tags)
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
    check_size(count, height, width, series[0].dtype, [(height, width)])
    pixels = np.stack([part.asarray(maxworkers=1) for part in series]).reshape(shape)
    pixels = pixels.transpose(2, 0, 1) if bands_last else pixels
    if count == 4 and pixels.dtype == np.uint8 and is_alpha(pixels[3]):
        pixels = pixels[:3] * (pixels[3] > 0)
    nodata = tiff.pages.first.tags.valueof(_GDAL_NODATA)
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
