"""A run's folder in the work directory: what later stages read. MLflow holds a copy to compare."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from sentinel_cls.errors import StoreError
from sentinel_cls.runtime.files import output_folder, parse_stored, write_json

FORMAT = 1
RECORD = "run.json"


class Record(BaseModel):
    """The content of run.json."""

    format: int = FORMAT
    run_id: str
    name: str
    key: str  # equal for runs of the same command on the same data
    settings: dict[str, Any]  # as given
    recipe: dict[str, Any]  # as worked out
    cache: str  # its folder's name, so that the work directory can move
    fingerprint: str
    fold: tuple[int, int] | None = None
    parent: str | None = None  # the sweep that it belongs to
    trial: bool = False  # of a sweep: only the winner counts as the latest run
    finished: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    val_average_precision: float = 0.0
    val_loss: float = 0.0


@dataclass
class Run:
    """One training, finished or not, and the paths of its files."""

    workdir: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            record = parse_stored(Record, (folder / RECORD).read_bytes(), folder)
        except (OSError, ValueError) as error:
            raise StoreError(
                f"The run in {folder} is damaged: its {RECORD} cannot be read. Train again, "
                "or name another with --run."
            ) from error
        return cls(folder.parents[1], record)

    def save(self) -> None:
        output_folder(self.workdir / "runs")
        write_json(self.folder / RECORD, self.record.model_dump(mode="json"))

    @property
    def id(self) -> str:
        return self.record.run_id

    @property
    def folder(self) -> Path:
        return self.workdir / "runs" / self.id

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def exports(self) -> Path:
        return self.folder / "export"

    @property
    def out_of_fold(self) -> Path:
        return self.folder / "out_of_fold.csv"
