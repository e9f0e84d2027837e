"""The sweep stage: many trainings as nested MLflow runs, and the best of them on validation."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from sentinel_cls import console
from sentinel_cls.config import Config
from sentinel_cls.errors import SentinelError, StoreError, TrainingError
from sentinel_cls.evaluate.findings import predict_rows
from sentinel_cls.ingest import shelf
from sentinel_cls.ingest.stage import current_cache, data_name, ingest
from sentinel_cls.predict.loading import load
from sentinel_cls.runs import Run, find_run
from sentinel_cls.settings import given, to_pipeline, to_toml, with_settings
from sentinel_cls.storage import digest, output_folder, parse_stored, write_csv, write_json
from sentinel_cls.sweep.space import Space
from sentinel_cls.tracking import Tracker
from sentinel_cls.train.stage import Role, train

FORMAT = 1


class Trial(BaseModel):
    settings: dict[str, Any]
    run_ids: list[str] = []  # one for each fold
    score: float | None = None  # the mean validation AP; None until done, or if it failed
    spread: float | None = None  # its standard deviation over the folds
    loss: float = 0.0
    error: str | None = None
    retry: bool = False  # the failure lay outside its settings, as with a server that was down


class _State(BaseModel):
    """Saved after every training, which is all that resuming needs."""

    format: int = FORMAT
    run_id: str
    trials: list[Trial] = []
    best_run_id: str | None = None


@dataclass(frozen=True)
class SweepResult:
    run_id: str
    trials: list[Trial]
    best: dict[str, Any]
    paste: str  # the winning settings, as a pipeline file
    best_run_id: str  # now the latest run
    resumed: bool


def run_sweep(config: Config) -> SweepResult:
    space = Space(config)
    named_data = shelf.data_settings(config, only_given=True) or not shelf.caches(config.workdir)
    cache = ingest(config)[0] if named_data else current_cache(config)
    config = with_settings(config, cache.manifest.made_with)
    settings = {k: v for k, v in given(config).items() if not k.startswith(("export.", "predict."))}
    folder = output_folder(config.workdir / "runs") / "sweeps"
    folder.mkdir(exist_ok=True)
    file = folder / f"{digest(settings, cache.manifest.fingerprint)}.json"
    with FileLock(file.with_suffix(".lock")), Tracker(config.workdir) as tracker:
        if resumed := file.exists():
            state = _read_state(file)
            tracker.run_id = state.run_id
        else:
            name = f"sweep {data_name(config)} {' '.join(space.choices)}".strip()
            state = _State(
                run_id=tracker.start(name, {"data.fingerprint": cache.manifest.fingerprint})
            )
            tracker.params(settings | {"sweep.space": to_toml(space.choices)})
        sweep = _Sweep(config, state, file, tracker)
        try:
            sweep.try_all(space)
            best = sweep.crown()
        except BaseException:
            tracker.status("FAILED")
            raise
        tracker.status("FINISHED")
    paste = to_pipeline(best.settings)
    return SweepResult(
        state.run_id, state.trials, best.settings, paste, str(state.best_run_id), resumed
    )


def _read_state(file: Path) -> _State:
    try:
        return parse_stored(_State, file.read_bytes(), file)
    except ValueError as error:
        raise StoreError(f"{file} is damaged. Delete it to start the sweep again.") from error


@dataclass
class _Sweep:
    config: Config
    state: _State
    file: Path
    tracker: Tracker

    def try_all(self, space: Space) -> None:
        trials = self.state.trials
        self._save()
        for number in range(space.trials):
            if number == len(trials):
                trials.append(Trial(settings=space.next([(t.settings, t.score) for t in trials])))
            trial = trials[number]
            if trial.score is None and (trial.error is None or trial.retry):
                console.say(f"Trial {number + 1}/{space.trials}: {to_toml(trial.settings)}")
                try:
                    self._run(trial)
                    trial.error = self.state.best_run_id = None
                    self.tracker.metrics(
                        {"trial_val_average_precision": trial.score or 0}, number + 1
                    )
                except (SentinelError, RuntimeError, MemoryError) as error:
                    trial.error, trial.retry = str(error), isinstance(error, StoreError)
                    console.warn(f"Trial {number + 1} failed, and the sweep goes on: {error}")
                self._save()

    def _run(self, trial: Trial) -> None:
        config, folds = self._config_of(trial), self.config.sweep.folds
        while len(trial.run_ids) < (folds or 1):
            fold = (len(trial.run_ids), folds) if folds else None
            trial.run_ids.append(train(config, Role(self.state.run_id, fold)).run_id)
            self._save()
        records = [find_run(config.workdir, run_id).record for run_id in trial.run_ids]
        scores = [record.val_average_precision for record in records]
        trial.score, trial.loss = (
            statistics.mean(scores),
            statistics.mean(r.val_loss for r in records),
        )
        trial.spread = statistics.stdev(scores) if folds else None

    def _config_of(self, trial: Trial) -> Config:
        config = with_settings(self.config, trial.settings)
        if any(key.startswith(("data.", "split.")) for key in trial.settings):
            ingest(config)
        return config

    def crown(self) -> Trial:
        """Make the best trial the latest run."""
        done = [trial for trial in self.state.trials if trial.score is not None]
        if not done:
            self.file.unlink()  # so that the same command tries again
            raise TrainingError(f"Every trial failed. The first: {self.state.trials[0].error}")
        # AP often ties at the top, and then the loss decides.
        best = max(done, key=lambda trial: (round(trial.score or 0, 6), -trial.loss))
        if self.state.best_run_id is None:
            config, crossed = self._config_of(best), self.config.sweep.folds
            run_id = train(config, Role(self.state.run_id)).run_id if crossed else best.run_ids[0]
            winner = find_run(config.workdir, run_id)
            if crossed:
                _write_out_of_fold(
                    winner, [find_run(config.workdir, fold) for fold in best.run_ids]
                )
            with Tracker(config.workdir, run_id) as tracker:
                tracker.model(winner.model)
                tracker.tags({"sweep.best": True})
            self.state.best_run_id = run_id
            self._save()
        winner = find_run(self.config.workdir, self.state.best_run_id)
        winner.record.trial, winner.record.finished = False, time.time()
        winner.save()
        self.tracker.metrics({"best_val_average_precision": best.score or 0})
        self.tracker.tags({"sweep.best_settings": to_toml(best.settings)})
        return best

    def _save(self) -> None:
        write_json(self.file, self.state.model_dump(mode="json"))


def _write_out_of_fold(winner: Run, folds: list[Run]) -> None:
    rows: list[tuple[Any, ...]] = []
    for number, fold in enumerate(folds, 1):
        cache = shelf.cache_of(fold)
        held_out = cache.indices("val")
        columns = [cache.column(name)[held_out] for name in ("path", "window", "digest", "label")]
        probabilities = predict_rows(load(fold.model), cache, held_out).tolist()
        rows += zip(*columns, probabilities, [number] * len(held_out), strict=True)
    write_csv(
        winner.out_of_fold, ("path", "window", "digest", "label", "probability", "fold"), rows
    )
