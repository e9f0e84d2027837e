"""A run's folder in the work directory: what later stages read. MLflow holds a copy to compare."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from sentinel_cls.config import Config
from sentinel_cls.errors import StoreError, some
from sentinel_cls.settings import given, load_config
from sentinel_cls.storage import output_folder, parse_stored, write_json

FORMAT = 1
_RECORD = "run.json"


class Record(BaseModel):
    format: int = FORMAT
    run_id: str
    name: str
    key: str  # equal for runs of the same command on the same data
    settings: dict[str, Any]  # as given
    recipe: dict[str, Any]  # as worked out
    cache: str  # its folder's name, so that the work directory can move
    fingerprint: str
    fold: tuple[int, int] | None = None
    trial: bool = False  # of a sweep: only the winner counts as the latest run
    finished: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    val_average_precision: float = 0.0
    val_loss: float = 0.0


@dataclass
class Run:
    workdir: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            record = parse_stored(Record, (folder / _RECORD).read_bytes(), folder)
        except (OSError, ValueError) as error:
            raise StoreError(
                f"The run in {folder} is damaged: its {_RECORD} cannot be read. Train again, "
                "or name another with --run."
            ) from error
        return cls(folder.parents[1], record)

    def save(self) -> None:
        output_folder(self.workdir / "runs")
        write_json(self.folder / _RECORD, self.record.model_dump(mode="json"))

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

    def config(self, told: Config) -> Config:
        """The run's own settings, under whatever the user gives now."""
        own, new = dict(self.record.settings), given(told)
        if any(key.startswith("evaluate.") for key in new):  # one rule replaces another whole
            own = {key: value for key, value in own.items() if not key.startswith("evaluate.")}
        return load_config(settings=own | new, workdir=self.workdir)


def _records(workdir: Path) -> list[Path]:
    return sorted((workdir / "runs").glob(f"*/{_RECORD}"))


def all_runs(workdir: Path) -> list[Run]:
    """Those that open."""
    runs = []
    for record in _records(workdir):
        with suppress(StoreError):
            runs.append(Run.open(record.parent))
    return runs


def find_run(workdir: Path, wanted: str | None = None) -> Run:
    """A trained run by its id, the start of its id, or its name. None: the latest."""
    runs = all_runs(workdir)
    if wanted:
        runs = [run for run in runs if run.id.startswith(wanted) or run.record.name == wanted]
        if not runs and (workdir / "runs" / wanted).is_dir():
            Run.open(workdir / "runs" / wanted)  # says what is wrong with it
        if len(runs) != 1:
            found = f"several runs match: {some(r.id for r in runs)}" if runs else "no run matches"
            raise StoreError(f"For {wanted!r} in {workdir}, {found}. Copy an id from `make ui`.")
    trained = [run for run in runs if run.record.finished and (wanted or not run.record.trial)]
    if not wanted:
        newest = max((run.record.finished or 0 for run in trained), default=0)
        for record in _records(workdir):
            if record.stat().st_mtime >= newest:  # if this is the latest, no older one will do
                Run.open(record.parent)
    if not trained:
        raise StoreError(
            f"There is no {'finished' if runs else 'trained'} run in {workdir}. "
            "Run train first: `make train` or `sentinel-cls train`."
        )
    return max(trained, key=lambda run: run.record.finished or 0)
