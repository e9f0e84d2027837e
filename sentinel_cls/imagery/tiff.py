"""TIFF files that tifffile reads better or faster than GDAL."""

import logging
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from affine import Affine

from sentinel_cls.errors import ImageryError
from sentinel_cls.imagery.grid import Grid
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


def decode_tiff(tiff: tifffile.TiffFile) -> Raster | None:
    """Plain arrays, which GDAL misreads, and simple GeoTIFF chips, where it is far slower."""
    page = tiff.pages.first
    if not any(tag in page.tags for tag in (33922, 34264, 34735, 42112)):
        return _decode_array(tiff)
    count, height, width = page.samplesperpixel, page.imagelength, page.imagewidth
    grid = _simple_grid(page)
    if not grid or height * width > CHIP_PIXELS or len(tiff.pages) > 1 or not _is_plain(page):
        return None
    dtype = np.dtype(page.dtype).newbyteorder("=")
    check_size(count, height, width, dtype, [(page.tilelength, page.tilewidth)])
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
