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
    "nir1": "B08",  # Digital Earth Australia and Africa
    "nir2": "B8A",
    "broadnir": "B08",  # FORCE
    "nirbroad": "B08",  # HLS
    "nirnarrow": "B8A",
    "narrownir": "B8A",
    "rededge4": "B8A",
    "watervapor": "B09",
    "watervapour": "B09",
    "cirrus": "B10",
    "swir16": "B11",
    "swir22": "B12",
    "swir1": "B11",
    "swir2": "B12",
    "swir3": "B12",  # Digital Earth Australia, whose swir_2 is B11: see `band_names`
    "scl": SCL,
}
_TOKEN = re.compile(
    r"(?<![a-z0-9])(b0?8a|b0?[1-9]|b1[0-2]|red[ _-]?edge[ _-]?[1-4]|swir[ _-]?(?:16|22|[123])"
    r"|nir[ _-]?(?:0[89]|[12]|broad|narrow)|(?:broad|narrow)[ _-]?nir|water[ _-]?vapou?r"
    r"|coastal|blue|green|red(?![ _-]?edge)|nir|cirrus|scl)(?![a-z0-9])",
    re.IGNORECASE,
)
# Layers that mention a band without being one, such as MSK_DETFOO_B04 or TCI_R.
_DERIVED = re.compile(
    r"(?<![a-z])(msk|mask|qa|tci|pvi|ratio|index|std|stddev|variance|count)(?![a-z])", re.I
)
_NUMBERED = re.compile(r"(?<![a-z0-9])b\d", re.IGNORECASE)
# The centre of each band in nm, between those of the satellites.
_CENTRES = dict(
    zip(ESA, (443, 492, 560, 665, 704, 740, 782, 837, 865, 943, 1375, 1612, 2195), strict=True)
)
_WAVELENGTH = re.compile(r"^rho[st]_(\d+)$|(\d+(?:\.\d+)?) ?(?:nm|nanometers?)\b", re.IGNORECASE)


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
    matches = [match for match in matches if _NUMBERED.match(match[0])] or matches
    if _DERIVED.search(text) or len({_canonical(match[0]) for match in matches}) != 1:
        return None
    return _canonical(matches[-1][0]), matches[-1].span()


def band_name(text: str | None) -> str:
    """The canonical name of a layer, or OTHER."""
    found = find_band(text) if text else None
    return found[0] if found else OTHER


@lru_cache(maxsize=256)
def band_names(layers: tuple[str | None, ...]) -> tuple[str, ...]:
    """The canonical names of an image's layers. What some words mean depends on the others."""
    texts = [(name or "").lower() for name in layers]
    if any(re.search(r"band[ _]?0?8a|nbart?_band", text) for text in texts):  # so not positions
        texts = [re.sub(r"band[ _]?(?=\d)", "b", text) for text in texts]
    every = " ".join(texts)
    if re.search(r"nbart?_|swir[ _-]?3", every) and not re.search(r"swir[ _-]?1", every):
        texts = [re.sub(r"swir[ _-]?2(?!\d)", "b11", text) for text in texts]
    if re.search(r"broad[ _-]?nir|nir[ _-]?broad", every):
        texts = ["b8a" if text == "nir" else text for text in texts]
    bands = [band_name(text) for text in texts]
    if not spectral(bands):
        return _by_wavelength(texts)
    # Beside B09, "water_vapour" is the product's map of it; beside B4, "vis-red" is a picture.
    numbered = {band for band, text in zip(bands, texts, strict=True) if _NUMBERED.search(text)}
    return tuple(
        OTHER if band in numbered and not _NUMBERED.search(text) else band
        for band, text in zip(bands, texts, strict=True)
    )


def _by_wavelength(texts: Sequence[str]) -> tuple[str, ...]:
    """As ACOLITE and ENVI name layers. One wavelength that is not Sentinel-2's disproves all."""
    bands: list[str] = []
    for match in map(_WAVELENGTH.search, texts):
        nm = float(match[1] or match[2]) if match else 0
        near = [band for band, centre in _CENTRES.items() if abs(nm / centre - 1) < 0.008]
        if match and not near:
            return (OTHER,) * len(texts)
        bands.append(near[0] if near else band_name(texts[len(bands)]))
    return tuple(bands)


def parse_bands(names: Sequence[str] | str, setting: str) -> tuple[str, ...]:
    """Canonical names for a user's list. A name that is no band stands for a layer to skip."""
    names = re.split(r"[,\s]+", names.strip()) if isinstance(names, str) else names
    together = zip(names, band_names(tuple(names)), strict=True)
    bands = tuple(band_name(name) if band == OTHER else band for name, band in together)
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
