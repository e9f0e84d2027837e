"""From stored numbers to reflectance: reflectance = (value + offset) / scale."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from sentinel_cls.bands import CIRRUS, RGB
from sentinel_cls.imagery.notes import Note

DN_SCALE = 10_000.0
BASELINE_OFFSET = -1000.0  # in products of processing baseline 04.00 and later
SATURATED = 65535
_RGB_WHITE = 0.275  # EuroSAT's stretch, the only well-known one: 1 to 255 is 0 to 0.275

SETTING, XML, STAC, TAGS, NAME, VALUES = (
    "data.scale and data.offset",
    "the product's XML",
    "the STAC item",
    "the file's tags",
    "the product's name",
    "the range of values",
)
REJECTED = "the values, against the metadata"


@dataclass(frozen=True)
class Radiometry:
    """A scale and an offset, and where they were found."""

    scale: float
    offset: float
    evidence: str

    def __repr__(self) -> str:
        """Hashed into stored keys, so the text must stay whatever the fields are called."""
        return (
            f"Radiometry(scale={self.scale!r}, offset={self.offset!r}, evidence={self.evidence!r})"
        )

    def __str__(self) -> str:
        value = f"(value {'-' if self.offset < 0 else '+'} {abs(self.offset):g})"
        return f"{value if self.offset else 'value'} / {self.scale:g}"


def from_gain(gain: float, bias: float, evidence: str) -> Radiometry:
    """From the convention of GDAL and STAC: reflectance = value * gain + bias."""
    return Radiometry(float(f"{1 / gain:.6g}"), round(bias / gain, 2), evidence)


def from_baseline(baseline: float, evidence: str) -> Radiometry:
    return Radiometry(DN_SCALE, BASELINE_OFFSET if baseline >= 4 else 0.0, evidence)


def from_tags(gain: float, bias: float, tags: Mapping[str, str]) -> Radiometry | None:
    if gain not in (0, 1):
        return from_gain(gain, bias, TAGS)
    if bias:
        return Radiometry(DN_SCALE, bias, TAGS)
    try:
        for key in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET"):
            if key in tags:
                return Radiometry(DN_SCALE, float(tags[key]), TAGS)
        return from_baseline(float(tags["PROCESSING_BASELINE"]), TAGS)
    except (KeyError, ValueError):
        return None


def from_name(path: PurePath) -> Radiometry | None:
    if not re.search("L1C|L2A", str(path)):
        return None
    for part in path.parts[:-7:-1]:  # a band file lies up to five levels inside its product
        if re.search(r"L(1C|2A).*\(Raw\)|L(1C|2A).*_Raw_?\.", part):
            return Radiometry(SATURATED, 0.0, NAME)  # Copernicus Browser fills the type's range
        if match := re.search(r"MSIL(?:1C|2A)_\d{8}T\d{6}_N(0\d)(\d\d)", part):
            return from_baseline(float(f"{match[1]}.{match[2]}"), NAME)
    return None


def valid_pixels(raw: np.ndarray, nodata: float | None) -> np.ndarray:
    """False at nodata, NaN and saturation, for (bands, height, width)."""
    if raw.dtype == np.uint16:
        valid = raw - np.uint16(1) < SATURATED - 1  # 0 wraps round, so one test catches both
    elif raw.dtype == np.uint8:
        valid = np.broadcast_to(raw.any(axis=0), raw.shape)  # one dark channel is a colour
    else:
        valid = (raw > -9999) & (raw < min(SATURATED, _largest(raw.dtype)))
        zero = raw == 0
        # In reflectance, though not in digital numbers, one band can be exactly 0.
        in_reflectance = zero.any() and np.max(raw, where=valid, initial=0) < 20
        valid &= ~(zero.all(axis=0) if in_reflectance else zero)
    return valid if nodata is None else valid & (raw != nodata)


def _largest(dtype: np.dtype) -> float:
    return float((np.finfo if dtype.kind == "f" else np.iinfo)(dtype).max)  # type: ignore[operator]


def to_reflectance(
    raw: np.ndarray, radiometry: Sequence[Radiometry], nodata: float | None
) -> np.ndarray:
    """float32 with NaN where there is no data. `radiometry` has one entry per band."""
    values = raw.astype(np.float32, order="C")
    if any(band.offset for band in radiometry):
        values += np.array([band.offset for band in radiometry], np.float32)[:, None, None]
    values /= np.array([band.scale for band in radiometry], np.float32)[:, None, None]
    valid = valid_pixels(raw, nodata)
    if not valid.all():
        values[~valid] = np.nan
    return values


def detect(
    declared: Radiometry | None,
    sample: Mapping[str, np.ndarray],
    dtype: np.dtype,
    default_offset: float,
    rejected_in_set: bool,
) -> tuple[Radiometry, list[Note]]:
    """Weigh what the metadata declares against sampled raw values (NaN where there is no data)."""
    if dtype == np.uint8:
        return _eight_bit(declared, tuple(sample))
    values = np.concatenate(list(sample.values()))
    values = values[~np.isnan(values)]
    if dtype.kind == "f" and values.size and np.mean(values < 10) > 0.99:
        # Already reflectance, whatever the product it was made from says.
        if declared and declared.evidence == TAGS and declared.scale < 10:
            return declared, []
        return Radiometry(1.0, 0.0, VALUES), _doubt_offset(sample, DN_SCALE)
    if declared is None or (declared.scale == SATURATED and dtype != np.uint16):
        return _from_values(sample, values, default_offset)
    if declared.offset < 0 and declared.evidence != XML:
        dark = goes_negative(sample, declared)
        if dark or (rejected_in_set and not _holds_offset(sample)):
            whose = "the pixels" if dark else "others of its set"
            text = (
                f"{declared.evidence} gives an offset of {declared.offset:g}, but {whose} are too "
                "dark to hold it: taken as already removed. Set data.offset to overrule"
            )
            return Radiometry(declared.scale, 0.0, REJECTED), [Note(text, True)]
    if declared.offset == 0 and declared.scale == DN_SCALE and declared.evidence != XML:
        if declared.evidence == TAGS and _holds_offset(sample):
            return Radiometry(DN_SCALE, BASELINE_OFFSET, VALUES), []  # a scale tag, and no more
        return declared, _doubt_offset(sample, 1)
    return declared, []


def _eight_bit(
    declared: Radiometry | None, bands: tuple[str, ...]
) -> tuple[Radiometry, list[Note]]:
    if declared and declared.evidence == TAGS and declared.scale < DN_SCALE:
        return declared, []
    if declared and declared.scale == SATURATED:
        return Radiometry(255.0, 0.0, NAME), []
    if set(bands) != set(RGB):
        return Radiometry(255.0, 0.0, VALUES), []
    text = f"8-bit colour holds no true reflectance: 1 to 255 is taken as 0 to {_RGB_WHITE}"
    return Radiometry(254 / _RGB_WHITE, -1.0, VALUES), [Note(text)]


def _from_values(
    sample: Mapping[str, np.ndarray], values: np.ndarray, default_offset: float
) -> tuple[Radiometry, list[Note]]:
    plain, shifted = (Radiometry(DN_SCALE, offset, VALUES) for offset in (0.0, BASELINE_OFFSET))
    if not values.size:
        return (shifted if default_offset == BASELINE_OFFSET else plain), []
    # Dark water dips a little under 1000 with the offset in; without it, far under.
    if values.min() <= 700 and np.count_nonzero(values < 950) > 0.01 * values.size:
        return plain, []
    if _holds_offset(sample) or default_offset == BASELINE_OFFSET:
        return shifted, []
    text = (
        "Hardly a pixel is darker than 0.07, and no metadata tells whether the +1000 offset is "
        "still in the values: assumed not. Set data.offset to -1000 if it is, or to 0 if not"
    )
    return plain, [Note(text, True)]


def _holds_offset(numbers: Mapping[str, np.ndarray]) -> bool:
    """Whether something that must be dark lies just above 1000."""
    if any((band < 950).mean() > 0.05 for band in numbers.values()):
        return False
    if CIRRUS in numbers:
        return bool(np.mean(numbers[CIRRUS] < 1300) > 0.25)
    if not {"B02", "B03", "B04", "B08"} <= numbers.keys():
        return False
    blue, green, red, nir = (numbers[band] for band in ("B02", "B03", "B04", "B08"))
    # Haze would brighten blue the most, so a green peak over a floor of 1000 is no haze.
    leaves = (nir - red > 1500) & (red < 1800) & (blue < 1650) & (green > blue + 50)
    water = (np.minimum(nir, numbers.get("B11", nir)) < 1200) & (green > nir + 100)
    signs = [leaves, water & (red < green)]
    # Noise has such pixels too; real ground is smooth enough for its bands to rise together.
    related = np.nanmean(np.abs(blue - green)) < 500 and np.nanmean(np.abs(green - red)) < 800
    return bool(related and any(sign.mean() > 0.1 for sign in signs))


def _doubt_offset(sample: Mapping[str, np.ndarray], to_numbers: float) -> list[Note]:
    if not _holds_offset({band: values * to_numbers for band, values in sample.items()}):
        return []
    offset = BASELINE_OFFSET / to_numbers
    text = f"Dark ground lies at 0.1: if the offset is still in, set data.offset={offset:g}"
    return [Note(text, True)]


def goes_negative(sample: Mapping[str, np.ndarray], radiometry: Radiometry) -> bool:
    """Whether more values end below zero than atmospheric correction explains."""
    limit = -0.03 * radiometry.scale - radiometry.offset
    return any(
        np.count_nonzero(band < limit) > 0.05 * np.count_nonzero(band == band)
        for band in sample.values()
    )


def implausible(sample: Mapping[str, np.ndarray], radiometry: Radiometry) -> list[Note]:
    values = np.concatenate(list(sample.values()))
    values = (values[~np.isnan(values)] + radiometry.offset) / radiometry.scale
    if not values.size:
        return []
    if values.min() < -0.03 and goes_negative(sample, radiometry):
        return [Note("Much reflectance is below zero: check data.offset", True)]
    highest = values.max()
    if highest > 1.3 and values.mean() > 1.3:
        return [Note("Reflectance is above 1.3 on average: check data.scale", True)]
    if highest < 0.01 or (radiometry.scale == DN_SCALE and highest < 0.0256):
        return [Note("The whole image is nearly black: check data.scale", True)]
    return []
