"""Chooses a file's decoder by its content, since extensions lie."""

import os
from pathlib import Path

import cv2
import numpy as np

from sentinel_cls.errors import ImageryError
from sentinel_cls.geo.grid import Grid
from sentinel_cls.imagery.rasters import (
    CHIP_PIXELS,
    Decoded,
    Header,
    Raster,
)
from sentinel_cls.imagery.tiff import decode_tiff


def open_raster(location: str) -> Raster:
    if location.startswith("/vsizip/"):
        return _with_gdal(location)
    with open(location, "rb") as file:  # noqa: PTH123  once for each chip, and Path is slow
        magic = file.read(4)
        if not magic:
            raise ImageryError("the file is empty. Download or export it again.")
        is_tiff = magic[:2] in (b"II", b"MM")
        if is_tiff and not _has_sidecar(location) and (raster := decode_tiff(file)):
            return raster
    if magic[:2] == b"\xff\xd8" or magic == b"\x89PNG":
        return _decode_picture(location)
    if magic[:2] not in (b"II", b"MM", b"\0\0", b"\xff\x4f"):
        # GDAL would also follow a text file, such as a VRT, to other files and hosts.
        raise ImageryError("it is not a TIFF, JPEG 2000, JPEG or PNG image. Export it again.")
    return _with_gdal(location)


def _has_sidecar(location: str) -> bool:
    stem, suffix = location.rpartition(".")[::2]
    world_file = f"{stem}.{suffix[:1]}{suffix[-1:]}w"
    return any(map(os.path.exists, (f"{location}.aux.xml", f"{location}.msk", world_file)))


def _with_gdal(location: str) -> Raster:
    from sentinel_cls.imagery.gdal import Windowed  # most chips never need it

    return Windowed(location)


def _decode_picture(location: str) -> Raster:
    data = Path(location).read_bytes()
    height, width = _picture_size(data)
    if _has_sidecar(location) or height * width > 16 * CHIP_PIXELS:
        return _with_gdal(location)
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
