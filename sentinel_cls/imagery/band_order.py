"""Which band each layer of a stack holds: from its names, the user, or its pixels."""

import re
from collections.abc import Sequence

import numpy as np

from sentinel_cls.bands import CIRRUS, ESA, EUROSAT, L2A, OTHER, RGB, band_name, repeated, spectral
from sentinel_cls.errors import ImageryError, counted
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.options import DatasetDefaults

Order = tuple[str, ...]

_KNOWN = {ESA: "ESA order", EUROSAT: "EuroSAT order (B8A last)", L2A: "L2A order", RGB: "RGB"}
_TEN_METRE = ("B02", "B03", "B04", "B08")
_LIKELY: dict[int, list[Order]] = {
    3: [RGB, RGB[::-1], ("B08", "B04", "B03")],
    4: [_TEN_METRE, (*RGB, "B08")],
    6: [(*_TEN_METRE, "B11", "B12")],
    10: [tuple(band for band in L2A if band not in ("B01", "B09"))],
    11: [tuple(band for band in L2A if band != drop) for drop in ("B8A", "B08", "B09")],
    12: [L2A, EUROSAT[:12], tuple(band for band in EUROSAT if band != CIRRUS)],
    13: [ESA, EUROSAT, (*L2A, "SCL")],
}


def named_order(names: Sequence[str | None]) -> Order | None:
    """The order that a file's own layer names give, or None where they prove nothing."""
    if not any(names):
        return None
    order = tuple(band_name(name) for name in names)
    if not spectral(order) or repeated(order):
        return None
    matches = [re.fullmatch(r"(?:.*[_ ])?b(\d+)", name or "", re.IGNORECASE) for name in names]
    numbers = [int(match[1]) for match in matches if match]
    otherwise_named = spectral(b for b, match in zip(order, matches, strict=True) if not match)
    if not otherwise_named and any(numbers == [*range(n, n + len(numbers))] for n in (0, 1)):
        # b1, b2, b3 ... may be mere positions. B01 is ESA's spelling, up to where B8A belongs.
        in_esa_spelling = (names[0] or "").endswith("B01") and len(numbers) <= 8
        return order if in_esa_spelling else None
    return order


def choose_order(
    names: Sequence[str | None],
    sample: np.ndarray,
    given: Order | None,
    defaults: DatasetDefaults | None,
) -> tuple[Order, list[Note]]:
    """Name every layer. `given` is data.bands, and `defaults` come from the other files."""
    count = len(names)
    if order := named_order(names):
        notes = [Note("Bands are named in the file")]
        if given and len(given) == count and given != order:
            notes.append(Note("data.bands is ignored: the file names its bands otherwise", True))
        extras = [name or "unnamed" for name, b in zip(names, order, strict=True) if b == OTHER]
        return order, notes + ([Note(f"Not bands, ignored: {', '.join(extras)}")] if extras else [])

    stored = _levels(sample)
    levels = stored - 1000 if stored.min() >= 1000 else stored  # the offset may be in them
    # Bright ground also lies above 1000. In a set without the offset, that is what it is.
    as_in_set = stored if defaults and not defaults.offset else levels
    usual = defaults.order if defaults else None
    if given:
        return _given_order(given, count, as_in_set)
    if count == 3 and sample.dtype == np.uint8 and not (usual and len(usual) == 3):
        return RGB, [Note("3 unnamed 8-bit bands: assumed red, green, blue")]
    if count == 13 and (order := _order_by_cirrus(levels)):
        place = order.index(CIRRUS) + 1
        return order, [Note(f"13 unnamed bands with cirrus at {place}: assumed {_KNOWN[order]}")]
    doubt = _contradiction(L2A, levels) if count == 12 else None
    if usual and len(usual) == count and not _contradiction(usual, as_in_set):
        return usual, [_assumed(usual)]
    if count == 12 and not doubt:
        return L2A, [_assumed(L2A)]
    if count == 13:
        doubt = "cirrus is neither the 11th (ESA order) nor the 10th (EuroSAT order)"
    raise ImageryError(_refusal(names, doubt))


def _assumed(order: Order) -> Note:
    return Note(f"{len(order)} unnamed bands: assumed {_KNOWN.get(order, ' '.join(order))}")


def _given_order(given: Order, count: int, levels: np.ndarray) -> tuple[Order, list[Note]]:
    if len(given) > count:
        raise ImageryError(
            f"data.bands names {len(given)} layers, but the file has {count}. Correct data.bands."
        )
    order = given + (OTHER,) * (count - len(given))
    notes = [Note(f"Bands from data.bands: {' '.join(given)}")]
    if len(given) < count:
        notes.append(Note(f"data.bands names the first {len(given)} of {count} layers", True))
    if doubt := _contradiction(order, levels):
        notes.append(Note(f"data.bands may be wrong: {doubt}", True))
    return order, notes


def _levels(sample: np.ndarray) -> np.ndarray:
    """Each layer's median, in digital numbers. All 0 where unknown."""
    pixels = sample.reshape(len(sample), -1).astype(np.float32)  # sorts faster than 16 bits
    valid = (pixels > 0) & (pixels < 65535)
    if valid.all():
        levels = np.sort(pixels, axis=1)[:, pixels.shape[1] // 2].astype(float)
    else:
        ranked = np.sort(np.where(valid, pixels, np.inf), axis=1)
        levels = np.nan_to_num(ranked[np.arange(len(ranked)), valid.sum(1) // 2], posinf=0)
    return levels * 10_000 if levels.max() < 10 else levels


def _order_by_cirrus(levels: np.ndarray) -> Order | None:
    # Water vapour absorbs nearly all light in the cirrus band, so it is the darkest by far.
    for order, rival in ((ESA, 9), (EUROSAT, 10)):
        cirrus = levels[order.index(CIRRUS)]
        darkest = cirrus <= levels.min() + 10 and cirrus < 0.5 * levels[:4].min()
        if darkest and cirrus < 0.7 * levels[rival]:
            return order
    return None


def _contradiction(order: Order, levels: np.ndarray) -> str | None:
    """Why the pixels cannot be in this order, if they cannot."""
    level = dict(zip(order, levels.tolist(), strict=True))
    bands = [band for band in order if band in ESA]
    if len(bands) < 10:
        return None
    for place, band in enumerate(bands[1:], 1):
        around = min(level[other] for other in bands[place - 1 : place + 2] if other != band)
        if band != CIRRUS and around > 150 and level[band] < min(0.08 * around, 100):
            return f"layer {order.index(band) + 1} is nearly black, like cirrus (B10), not {band}"
    if level.get(CIRRUS, 0) > 2 * min(level[band] for band in bands) + 200:
        return f"layer {order.index(CIRRUS) + 1} is too bright to be cirrus (B10)"
    if {"B08", "B11", "B12"} <= level.keys():
        like_nir = abs(level["B12"] - level["B08"]) < 0.35 * level["B08"]
        if like_nir and level["B12"] > max(1.4 * level["B11"], 500):
            return f"layer {order.index('B12') + 1} looks like near infrared (B8A), not B12"
    return None


def _refusal(names: Sequence[str | None], doubt: str | None) -> str:
    count = len(names)
    twice = repeated([band_name(name) for name in names])
    why = doubt or (f"the name {twice[0]} is on several" if twice else "the count proves no order")
    likely = _LIKELY.get(count) or ([L2A, ESA] if count > 13 else [ESA[1 : count + 1]])
    options = "".join(f"\n    data.bands={','.join(order)}" for order in likely)
    return (
        f"it has {counted(count, 'layer')} and no usable names, and {why}. Give their order in "
        f'data.bands ("{OTHER}" skips a layer; layers after the last name are ignored). '
        f"Likely:{options}"
    )
