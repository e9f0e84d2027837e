"""A run's folder in the work directory: what later stages read. MLflow holds a copy to compare."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import StoreError
from sentinel_cls.metrics.objects import HeldOut, Matches
from sentinel_cls.runtime.files import output_folder, parse_stored, read_csv, write_csv, write_json

FORMAT = 1
RECORD, _HELD_OUT = "run.json", "held_out_objects.json"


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

    def member_checkpoint(self, member: int) -> Path:
        """Each member of an ensemble, from 0, has its own."""
        return self.checkpoint.with_stem(f"checkpoint-{member}") if member else self.checkpoint

    def device(self, config: Config) -> str:
        """The device given now, else the CPU if the run asked for it: it may be elsewhere today."""
        on_cpu = self.record.settings.get("train.device") == "cpu"
        return config.train.given().get("device", "cpu" if on_cpu else "auto")

    def write_out_of_fold(
        self, cache: Cache, rows: np.ndarray, probabilities: np.ndarray, folds: np.ndarray
    ) -> None:
        known = ("path", "window", "digest", "label")
        columns = [*(cache.column(name)[rows] for name in known), probabilities.tolist(), folds]
        write_csv(self.out_of_fold, (*known, "probability", "fold"), zip(*columns, strict=True))

    def read_out_of_fold(self, cache: Cache) -> np.ndarray | None:
        """Each chip's probability from a model that did not learn from it, or NaN."""
        if not self.out_of_fold.exists():
            return None
        table, probabilities = read_csv(self.out_of_fold), np.full(len(cache.rows), np.nan)
        rows = cache.find(table)
        probabilities[rows[rows >= 0]] = np.array([r["probability"] for r in table], float)[
            rows >= 0
        ]
        return probabilities

    def write_held_out(self, objects: HeldOut) -> None:
        stored = {"table": objects.table.tolist(), "hits": objects.matches.hits.tolist()}
        write_json(self.folder / _HELD_OUT, stored | {"objects": objects.matches.objects})

    def read_held_out(self) -> HeldOut:
        """A detector's candidates on validation ground, or out of fold."""
        try:
            stored = json.loads((self.folder / _HELD_OUT).read_bytes())
            table = np.array(stored["table"]).reshape(-1, 7)
            return HeldOut(
                table, Matches(table[:, -1], np.array(stored["hits"], bool), stored["objects"])
            )
        except (OSError, ValueError, KeyError) as error:
            raise StoreError(
                f"{self.folder / _HELD_OUT} is missing or damaged. Train again."
            ) from error

    @property
    def exports(self) -> Path:
        return self.folder / "export"

    @property
    def out_of_fold(self) -> Path:
        return self.folder / "out_of_fold.csv"
