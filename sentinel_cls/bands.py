"""Sentinel-2 band names, in the spellings that people and providers use."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from sentinel_cls.errors import ConfigError, did_you_mean

ESA = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
L2A = tuple(band for band in ESA if band != "B10")
EUROSAT = (*(band for band in ESA if band != "B8A"), "B8A")
RGB = ("B04", "B03", "B02")
CIRRUS = "B10"
SCL = "SCL"
OTHER = "-"  # a layer that is no band: an index, a mask, a thumbnail

_COMMON_NAMES = {
    "coastal": "B01",
    "blue": "B02",
    "green": "B03",
    "red": "B04",
    "rededge1": "B05",
    "rededge2": "B06",
    "rededge3": "B07",
    "nir": "B08",
    "nir08": "B8A",
    "nir09": "B09",
    "cirrus": "B10",
    "swir16": "B11",
    "swir22": "B12",
    "swir1": "B11",
    "swir2": "B12",
    "scl": SCL,
}
_TOKEN = re.compile(
    r"(?<![a-z0-9])(b0?8a|b0?[1-9]|b1[0-2]|red[ _-]?edge[ _-]?[123]|swir[ _-]?(?:16|22|1|2)"
    r"|nir[ _-]?0[89]|coastal|blue|green|red(?![ _-]?edge)|nir|cirrus|scl)(?![a-z0-9])",
    re.IGNORECASE,
)
# Layers that mention a band without being one, such as MSK_DETFOO_B04 or TCI_R.
_DERIVED = re.compile(
    r"(?<![a-z])(msk|mask|qa|tci|pvi|ratio|index|std|stddev|variance|count|narrow)(?![a-z])", re.I
)


def _canonical(token: str) -> str:
    token = re.sub(r"[ _-]", "", token.lower())
    if token in _COMMON_NAMES:
        return _COMMON_NAMES[token]
    return "B8A" if token.endswith("a") else f"B{int(token[1:]):02d}"


@lru_cache(maxsize=1024)
def find_band(text: str) -> tuple[str, tuple[int, int]] | None:
    """The one band (or SCL) that a layer or file name mentions, and where it does."""
    matches = list(_TOKEN.finditer(text))
    # A number outranks a word: "red_river_B08" is B08, and "B8A narrow NIR" is B8A.
    numbered = [match for match in matches if re.match(r"b\d", match[0], re.IGNORECASE)]
    matches = numbered or matches
    derived = {word.lower() for word in _DERIVED.findall(text)}
    if numbered:
        derived.discard("narrow")
    if derived or len({_canonical(match[0]) for match in matches}) != 1:
        return None
    return _canonical(matches[-1][0]), matches[-1].span()


def band_name(text: str | None) -> str:
    """The canonical name of a layer, or OTHER."""
    found = find_band(text) if text else None
    return found[0] if found else OTHER


def parse_bands(names: Sequence[str] | str, setting: str) -> tuple[str, ...]:
    """Canonical names for a user's list. A name that is no band stands for a layer to skip."""
    names = re.split(r"[,\s]+", names.strip()) if isinstance(names, str) else names
    bands = tuple(band_name(name) for name in names)
    for name, band in zip(names, bands, strict=True):
        hint = did_you_mean(name.lower(), _COMMON_NAMES) if len(name) > 3 else ""
        if band == OTHER and (hint or re.fullmatch(r"b\d+\w?|\d+", name, re.IGNORECASE)):
            raise ConfigError(
                f"{setting}: {name!r} is not a Sentinel-2 band.{hint} The bands are "
                f'{" ".join(ESA)}; write "{OTHER}" for a layer to skip.'
            )
    if twice := repeated(bands):
        raise ConfigError(f"{setting} names {twice[0]} twice. Name each band once.")
    if not spectral(bands):
        raise ConfigError(f"{setting} names no Sentinel-2 band. The bands are {' '.join(ESA)}.")
    return bands


def repeated(layers: Sequence[str]) -> list[str]:
    return sorted({name for name in layers if name != OTHER and layers.count(name) > 1})


def spectral(layers: Iterable[str]) -> tuple[str, ...]:
    """The real bands among `layers`, in ESA order."""
    return tuple(filter(set(layers).__contains__, ESA))
