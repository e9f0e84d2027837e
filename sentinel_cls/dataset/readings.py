"""What ingest and inspect both say of the chips that they have read."""

from collections.abc import Sequence

import numpy as np

from sentinel_cls.dataset.decoding import DecodedChip
from sentinel_cls.errors import ImageryError, some
from sentinel_cls.geo.grid import side_metres, to_lonlat
from sentinel_cls.imagery.notes import Note, tally
from sentinel_cls.labels.samples import Sample

_SAME_EXTENT = 1.5  # a factor


def footprints_of(found: Sequence[DecodedChip]) -> np.ndarray:
    """(chips, 4, 2) corners in degrees; NaN for chips with no georeferencing."""
    footprints = np.full((len(found), 4, 2), np.nan)
    by_crs: dict[str, list[int]] = {}
    for row, chip in enumerate(found):
        if chip.crs and chip.corners is not None:
            by_crs.setdefault(chip.crs, []).append(row)
    for crs, rows in by_crs.items():
        try:
            footprints[rows] = to_lonlat(crs, np.array([found[row].corners for row in rows]))
        except Exception as error:  # GDAL's own error types are private
            raise ImageryError(
                f"{len(rows)} chips cannot be placed on the Earth from their CRS {crs[:60]}: "
                f"{error}. Correct their georeferencing."
            ) from error
    return footprints.round(8)


def reading_notes(
    samples: Sequence[Sample], found: Sequence[DecodedChip], footprints: np.ndarray
) -> list[Note]:
    """What was assumed of how many files, and where the files differ from each other."""
    names = [sample.path.name for sample in samples]
    notes = tally((name, chip.notes) for name, chip in zip(names, found, strict=True))
    return notes + _disagreements(names, found) + _mixed_extents(names, found, footprints)


def _disagreements(names: list[str], found: Sequence[DecodedChip]) -> list[Note]:
    examples = {chip.defaults: name for name, chip in zip(names, found, strict=True)}.items()
    scalings = {f"scale {d.scale:g} and offset {d.offset:g}": name for d, name in examples}
    orders = {" ".join(d.order): name for d, name in examples if d.order}
    notes = []
    for what, kinds in (("scale or offset", scalings), ("band order", orders)):
        if len(kinds) > 1:
            listed = some((f"{name} has {kind}" for kind, name in kinds.items()), 4)
            text = f"The files disagree in {what}: {listed}. Each was read by its own evidence"
            notes.append(Note(text, True))
    return notes


def _mixed_extents(
    names: list[str], found: Sequence[DecodedChip], footprints: np.ndarray
) -> list[Note]:
    """All chips are resized alike, so an object's size is lost where they cover unlike ground."""
    placed = not np.isnan(footprints).any()
    sides = np.sqrt(
        np.prod(side_metres(footprints) if placed else [c.shape for c in found], axis=1)
    )
    usual, unit = np.sort(sides)[len(sides) // 2], "m" if placed else "px"
    odd = np.flatnonzero((sides < usual / _SAME_EXTENT) | (sides > usual * _SAME_EXTENT))
    if not odd.size:
        return []
    text = (
        f"Chips are from {sides.min():,.0f} to {sides.max():,.0f} {unit} across, and all are "
        f"resized alike: {odd.size:,} are far from the usual {usual:,.0f} {unit} "
        f"({some([names[row] for row in odd], 3)}). Cut them to one size, or use data.exclude"
    )
    return [Note(text, True)]
