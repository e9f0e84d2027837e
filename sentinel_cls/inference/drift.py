"""Notices input that is unlike the training data, and names the likely cause."""

import numpy as np
from numpy.typing import ArrayLike

from sentinel_cls.imagery.notes import Note
from sentinel_cls.model.spec import ModelSpec

_OFFSET = 0.1  # of baseline 04.00, as reflectance
_ENOUGH_CHIPS = 16  # to expect their median near the training mean


def brightness_drift(chips: np.ndarray, spec: ModelSpec) -> list[Note]:
    step = max(1, chips.shape[-1] // 8)
    sample = chips[:: max(1, len(chips) // 64), :, ::step, ::step]
    count = np.isfinite(sample).sum((2, 3))
    whole = count.all(axis=1)
    if not whole.any():
        return []
    means = np.nansum(sample[whole], (2, 3)) / count[whole]
    level, low, high = np.median(means, 0), np.array(spec.darkest), np.array(spec.brightest)
    shift = level - spec.mean

    def outside(values: np.ndarray) -> np.ndarray:
        return (values < low - 0.02) | (values > high + 0.02)

    evenly_brighter = len(means) >= _ENOUGH_CHIPS and shift.min() > 0.07 and np.ptp(shift) < 0.06
    if level.mean() > max(1.3, 3 * high.mean()):
        cause = "far brighter: its scale is probably wrong (reflectance runs from 0 to 1)"
    elif 0 <= level.mean() < low.mean() / 5 and level.min() > -0.005:
        cause = "far darker: its scale is probably wrong (reflectance runs from 0 to 1)"
    elif evenly_brighter or (outside(level).any() and not outside(level - _OFFSET).any()):
        cause = "about 0.1 brighter: the +1000 offset may still be in it (data.offset=-1000)"
    elif outside(level).any() and not outside(level + _OFFSET).any():
        cause = "about 0.1 darker: an offset may have been taken off twice (data.offset=0)"
    elif outside(level).mean() > 0.5:
        cause = "out of its range in most bands: check for cloud, snow, data.scale and data.bands"
    else:
        return []
    return [Note(f"Compared with the training data, the input is {cause}", True)]


def size_drift(shape: tuple[int, ...], metres: np.ndarray | None, spec: ModelSpec) -> list[Note]:
    """`shape` is a chip's size in pixels, and `metres` on the ground, where that is known."""
    if metres is not None and spec.chip_metres:
        found, expected, unit = _side(metres), _side(spec.chip_metres), "m"
    elif shape != (spec.chip_size, spec.chip_size):
        found, expected, unit = _side(shape), _side(spec.source_size), "px"
    else:
        return []
    if 0.7 < found / expected < 1.4:
        return []
    roughly = float(f"{found:.2g}")  # so that chips of nearly one size draw one warning
    text = (
        f"Chips are about {roughly:g} {unit} across, and were {expected:.0f} {unit} in training: "
        "check the pixel size. To scan a scene, use --out map.tif"
    )
    return [Note(text, True)]


def _side(sides: ArrayLike) -> float:
    return float(np.sqrt(np.prod(np.asarray(sides, float))))
