"""What the reader is told before it opens a file: by the user, and by the other files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from sentinel_cls.imagery import radiometry
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.radiometry import Radiometry
from sentinel_cls.runtime.files import stored_as

if TYPE_CHECKING:  # ingest's workers do without pydantic
    from sentinel_cls.config.sections import DataConfig


@dataclass(frozen=True)
class DatasetDefaults:
    """How the files of a data set are read where a single one leaves it open, as a chip of
    open water or bare sand does. A model keeps those of its training set."""

    __pydantic_config__ = stored_as(offset_rejected="refuted")

    order: tuple[str, ...] | None  # of the layers, where the file does not name them
    dtype: str
    overruled: str | None  # the evidence that data.scale or data.offset overruled, if they did
    scale: float
    offset: float
    offset_rejected: bool = False  # the metadata declares an offset that the pixels cannot hold

    @property
    def key(self) -> str:
        """Hashed into stored keys, so the text must stay whatever the fields are called."""
        return (
            f"Habit(order={self.order!r}, dtype={self.dtype!r}, overruled={self.overruled!r}, "
            f"scale={self.scale!r}, offset={self.offset!r}, refuted={self.offset_rejected!r})"
        )


@dataclass(frozen=True)
class ReadOptions:
    """The user's data.bands, data.scale and data.offset, and the data set's defaults."""

    __pydantic_config__ = stored_as(defaults="usual")

    bands: tuple[str, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    defaults: DatasetDefaults | None = None

    @classmethod
    def of(cls, data: "DataConfig", defaults: DatasetDefaults | None = None) -> Self:
        return cls(data.bands, data.scale, data.offset, defaults)

    @property
    def key(self) -> str:
        """Hashed into stored keys, like `DatasetDefaults.key`."""
        given = f"bands={self.bands!r}, scale={self.scale!r}, offset={self.offset!r}"
        return f"ReadOptions({given}, usual={self.defaults and self.defaults.key})"

    def settle(
        self, declared: Radiometry | None, sample: Mapping[str, np.ndarray], dtype: np.dtype
    ) -> tuple[Radiometry, str | None, list[Note]]:
        """The scale and offset to use, the evidence that a setting overruled, and any doubts."""
        defaults = self.defaults if self.defaults and self.defaults.dtype == dtype.name else None
        found, notes = radiometry.detect(
            declared,
            sample,
            dtype,
            defaults.offset if defaults else 0.0,
            bool(defaults and defaults.offset_rejected),
        )
        chosen, overruled = found, None
        if self.scale is not None or self.offset is not None:
            # The stretch of 8-bit colour is a guess whose offset means nothing with another scale.
            kept_offset = 0.0 if dtype == np.uint8 else found.offset
            offset = kept_offset if self.offset is None else self.offset
            chosen = Radiometry(self.scale or found.scale, offset, radiometry.SETTING)
            overruled, notes = found.evidence, notes if self.offset is None else []
        elif defaults and defaults.overruled == found.evidence:
            taught = Radiometry(defaults.scale, defaults.offset, "the settings used in training")
            if found.offset >= taught.offset and not radiometry.implausible(sample, taught):
                chosen, notes = taught, []
        return chosen, overruled, notes + radiometry.implausible(sample, chosen)
