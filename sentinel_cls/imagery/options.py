"""What the reader is told before it opens a file: by the user, and by the file's fellows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from sentinel_cls.imagery import radiometry
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.radiometry import Radiometry

if TYPE_CHECKING:  # ingest's workers do without pydantic
    from sentinel_cls.config import DataConfig


@dataclass(frozen=True)
class Habit:
    """How a file was read. A chip of open water or bare sand says little by itself, so the
    habit of a set settles what its single files leave open. A model keeps its set's habit."""

    order: tuple[str, ...] | None  # of the layers, where the file does not name them
    dtype: str
    overruled: str | None  # the evidence that data.scale or data.offset overruled, if they did
    scale: float
    offset: float
    refuted: bool = False  # the metadata claims an offset that the pixels cannot hold


@dataclass(frozen=True)
class ReadOptions:
    bands: tuple[str, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    usual: Habit | None = None

    @classmethod
    def of(cls, data: "DataConfig", usual: Habit | None = None) -> Self:
        return cls(data.bands, data.scale, data.offset, usual)

    def settle(
        self, claim: Radiometry | None, sample: Mapping[str, np.ndarray], dtype: np.dtype
    ) -> tuple[Radiometry, str | None, list[Note]]:
        """The scale and offset to use, the evidence that a setting overruled, and any doubts."""
        usual = self.usual if self.usual and self.usual.dtype == dtype.name else None
        found, notes = radiometry.detect(
            claim, sample, dtype, usual.offset if usual else 0.0, bool(usual and usual.refuted)
        )
        chosen, overruled = found, None
        if self.scale is not None or self.offset is not None:
            # The stretch of 8-bit colour is a guess whose offset means nothing with another scale.
            kept_offset = 0.0 if dtype == np.uint8 else found.offset
            offset = kept_offset if self.offset is None else self.offset
            chosen = Radiometry(self.scale or found.scale, offset, radiometry.SETTING)
            overruled, notes = found.evidence, notes if self.offset is None else []
        elif usual and usual.overruled == found.evidence:
            taught = Radiometry(usual.scale, usual.offset, "the settings used in training")
            if found.offset >= taught.offset and not radiometry.implausible(sample, taught):
                chosen, notes = taught, []
        return chosen, overruled, notes + radiometry.implausible(sample, chosen)
