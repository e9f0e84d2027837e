"""The files behind a GDAL virtual raster. GDAL would follow one to any host, so look first."""

from pathlib import Path
from xml.etree import ElementTree

from sentinel_cls.errors import ImageryError

_SOURCES = ("sourcefilename", "sourcedataset")
_COMPUTING = ("ScaleOffset", "ScaleRatio", "LUT", "Exponent", "PixelFunctionType")


def is_vrt(start: bytes) -> bool:
    """By the first 1,024 bytes, as GDAL decides it."""
    return b"<VRTDataset" in start.partition(b"\0")[0]


def linked_files(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file that a VRT reads, through other VRTs too. All must be on this machine."""
    if path.resolve() in above:
        raise ImageryError("it is a VRT that includes itself. Build it again.")
    files = list(dict.fromkeys(_sources(_parse(path), path)))
    for file in list(files):
        with file.open("rb") as opened:
            if is_vrt(opened.read(1024)):
                files += linked_files(file, (*above, path.resolve()))
    return files


def sources_by_layer(path: Path) -> list[tuple[Path, ...]]:
    return [tuple(_sources(layer, path)) for layer in _parse(path).findall("VRTRasterBand")]


def first_sources(path: Path) -> list[tuple[Path, int] | None]:
    """Each layer's first file and the layer in it, from 0. None where the VRT computes values."""
    found: list[tuple[Path, int] | None] = []
    for layer in _parse(path).findall("VRTRasterBand"):
        files, number = _sources(layer, path), layer.findtext(".//SourceBand", "1")
        computes = any(element.tag in _COMPUTING for element in layer.iter())
        plain = files and number.isdecimal() and not computes
        found.append((files[0], int(number) - 1) if plain else None)
    return found


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, OSError) as error:
        raise ImageryError(f"the VRT cannot be read ({error}). Build it again.") from error


def _sources(part: ElementTree.Element, vrt: Path) -> list[Path]:
    files = []
    for element in part.iter():
        # GDAL ignores case, and takes an attribute for an element.
        fields = {name.lower(): text for name, text in element.attrib.items()}
        fields[element.tag.rpartition("}")[2].lower()] = element.text or ""
        folder = vrt.parent if fields.get("relativetovrt", "0") != "0" else Path()
        for text in (text.strip() for name, text in fields.items() if name.endswith(_SOURCES)):
            if "://" in text or not (folder / text).is_file():
                raise ImageryError(
                    f"it is a VRT over {text}, which is no file on this machine. Put the file "
                    "there, or turn the VRT into a GeoTIFF with gdal_translate."
                )
            files.append(folder / text)
    return files
