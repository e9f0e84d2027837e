"""The cache as later stages see it: one array of chips, one table, one manifest."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from pydantic import BaseModel

from sentinel_cls.errors import StoreError
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.options import Habit
from sentinel_cls.storage import parse_stored, read_csv

FORMAT = 1
MANIFEST, TABLE, ARRAY, MOMENTS = "manifest.json", "chips.csv", "chips.npy", "moments.npy"
SKIPPED = "skipped.csv"
SPLITS = ("train", "val", "test")
EXCLUDED = "excluded"  # the split of a chip that overlaps a chip of another split


class Reading(BaseModel, frozen=True):
    """One way in which files were understood. Most sets have a single one."""

    habit: Habit
    notes: tuple[Note, ...]


class Manifest(BaseModel):
    format: int = FORMAT
    settings: dict[str, Any]  # data.* and split.*
    signature: str  # of the input files
    decoding: str  # of all that decides a chip's pixels, besides its file
    fingerprint: str  # of pixels, labels and splits: the same on every machine
    test_only: bool
    chips: int
    positives: int
    splits: dict[str, int]
    skipped: int
    bands: tuple[str, ...]
    size: int
    source_size: tuple[int, int]  # the usual height and width of a chip before resizing
    chip_metres: tuple[float, float] | None
    positive: tuple[str, ...]
    habit: Habit | None
    readings: list[Reading]
    notes: list[Note]
    split_by: str
    block_km: float | None
    table_digest: str
    array_written: int

    @property
    def made_with(self) -> dict[str, Any]:
        """The settings that have a value."""
        return {key: value for key, value in self.settings.items() if value is not None}


def file_digest(path: Path) -> str:
    return xxhash.xxh3_64_hexdigest(path.read_bytes())


def chip_digest(codes: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(codes.data)


@dataclass(frozen=True)
class Cache:
    path: Path
    manifest: Manifest
    resplit: np.ndarray | None = field(default=None, repr=False)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            return cls(path, parse_stored(Manifest, (path / MANIFEST).read_bytes(), path))
        except (OSError, ValueError) as error:
            raise _damaged(path, "its manifest is missing or unreadable") from error

    def verified(self) -> Self:
        """Raise unless the cache is whole. Pixels are hashed only if their file was touched."""
        try:
            shape = self.manifest.chips, len(self.manifest.bands), *[self.manifest.size] * 2
            whole = (
                file_digest(self.path / TABLE) == self.manifest.table_digest
                and self.codes.shape == shape
                and self.moments.shape[:2] == shape[:2]
                and (
                    (self.path / ARRAY).stat().st_mtime_ns == self.manifest.array_written
                    or list(map(chip_digest, self.codes)) == self.column("digest").tolist()
                )
            )
        except (OSError, ValueError, EOFError) as error:
            raise _damaged(self.path, str(error)) from error
        if not whole:
            raise _damaged(self.path, "its contents differ from their checksums")
        return self

    @cached_property
    def codes(self) -> np.ndarray:
        """All chips, memory-mapped: int16 (chips, bands, size, size)."""
        return np.load(self.path / ARRAY, mmap_mode="r")

    @cached_property
    def moments(self) -> np.ndarray:
        """(chips, bands, 3): the count, mean and mean square of the valid reflectances."""
        return np.load(self.path / MOMENTS)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return read_csv(self.path / TABLE)

    def column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.rows], dtype=object)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.column("label").astype(int)

    @cached_property
    def splits(self) -> np.ndarray:
        return self.column("split") if self.resplit is None else self.resplit

    @cached_property
    def footprints(self) -> np.ndarray:
        """(chips, 4, 2) corners in degrees; NaN for chips with no georeferencing."""
        corners = [row["footprint"].split() or ["nan"] * 8 for row in self.rows]
        return np.array(corners, dtype=float).reshape(-1, 4, 2)

    def indices(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.splits, splits))

    def of_both_classes(self, split: str, each: int, rng: np.random.Generator) -> np.ndarray:
        """The indices of up to `each` random chips of either class, the negative ones first."""
        rows = self.indices(split)
        by_class = (rows[self.labels[rows] == label] for label in (0, 1))
        return np.concatenate([rng.permutation(those)[:each] for those in by_class])

    def with_splits(self, splits: np.ndarray) -> Self:
        return replace(self, resplit=splits)

    def band_indices(self, bands: tuple[str, ...]) -> list[int]:
        if missing := [band for band in bands if band not in self.manifest.bands]:
            raise StoreError(
                f"The data lacks {' '.join(missing)}; it has {' '.join(self.manifest.bands)}. "
                "Choose among those in model.bands, or use imagery with the missing bands."
            )
        return [self.manifest.bands.index(band) for band in bands]

    def reflectance(self, indices: np.ndarray, bands: tuple[str, ...]) -> np.ndarray:
        return pixels.decode(self.codes[indices][:, self.band_indices(bands)])

    def statistics(self, bands: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Each band's mean and standard deviation, over the training chips alone."""
        moments = self.moments[self.indices("train")][:, self.band_indices(bands)].astype(float)
        count, mean, square = moments.transpose(2, 0, 1)
        weight = count / np.maximum(count.sum(0), 1)
        mean, square = (weight * mean).sum(0), (weight * square).sum(0)
        return mean, np.sqrt(np.maximum(square - mean**2, 0))


def _damaged(path: Path, why: str) -> StoreError:
    return StoreError(f"The cache {path} is missing or damaged: {why}. Run ingest to rebuild it.")
