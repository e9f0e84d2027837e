"""What the reader is told before it opens a file: by the user, and by the other files."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from sentinel_cls.runtime.files import stored_as

if TYPE_CHECKING:  # ingest's workers do without pydantic
    from sentinel_cls.config.sections import DataConfig


@dataclass(frozen=True)
class DatasetDefaults:
    """How the files of a data set are read, unless one proves that it differs. Decided in
    `survey`, and kept with the cache and the model."""

    __pydantic_config__ = stored_as(offset_rejected="refuted")

    order: tuple[str, ...] | None  # of the layers, where the file does not name them
    dtype: str
    overruled: str | None  # the evidence that data.scale or data.offset overruled, if they did
    scale: float
    offset: float
    offset_rejected: bool = False  # the metadata declares an offset that the pixels cannot hold
    # Whether the set is known to hold no offset, so that a file which seems to is only hazy.
    # None in the first release's models, which judged each file alone.
    offset_absent: bool | None = None
    nodata: tuple[float, ...] = ()  # data.nodata

    @property
    def key(self) -> str:
        """Hashed into stored keys, so the text must stay whatever the fields are called."""
        later = ", offset_absent=False" if self.offset_absent is False else ""
        later += f", nodata={self.nodata!r}" if self.nodata else ""
        return (
            f"Habit(order={self.order!r}, dtype={self.dtype!r}, overruled={self.overruled!r}, "
            f"scale={self.scale!r}, offset={self.offset!r}, "
            f"refuted={self.offset_rejected!r}{later})"
        )


@dataclass(frozen=True)
class ReadOptions:
    """The user's data.bands, data.scale, data.offset and data.nodata, and the set's defaults."""

    __pydantic_config__ = stored_as(defaults="usual")

    bands: tuple[str, ...] | None = None
    scale: float | None = None
    offset: float | None = None
    defaults: DatasetDefaults | None = None
    nodata: tuple[float, ...] | None = None

    @classmethod
    def of(cls, data: "DataConfig", defaults: DatasetDefaults | None = None) -> Self:
        return cls(data.bands, data.scale, data.offset, defaults, data.nodata)

    @property
    def key(self) -> str:
        """Hashed into stored keys, like `DatasetDefaults.key`."""
        given = f"bands={self.bands!r}, scale={self.scale!r}, offset={self.offset!r}"
        given += "" if self.nodata is None else f", nodata={self.nodata!r}"
        return f"ReadOptions({given}, usual={self.defaults and self.defaults.key})"

    @property
    def fills(self) -> tuple[float, ...]:
        return self.defaults.nodata if self.nodata is None and self.defaults else self.nodata or ()
