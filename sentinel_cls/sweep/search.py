"""The sweep: many trainings as nested MLflow runs, and the best of them on validation."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from filelock import FileLock

from sentinel_cls.catalog.folders import under_run
from sentinel_cls.config.loading import (
    data_settings,
    given,
    to_pipeline,
    to_toml,
    under,
    with_settings,
)
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import SentinelError, StoreError, TrainingError
from sentinel_cls.inference.loading import load
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import digest, output_folder
from sentinel_cls.stages.train import train
from sentinel_cls.sweep.space import Space
from sentinel_cls.sweep.study import Study, Trial
from sentinel_cls.workspace.caches import data_name
from sentinel_cls.workspace.recorder import Role
from sentinel_cls.workspace.runs import Run
from sentinel_cls.workspace.tracking import Tracker
from sentinel_cls.workspace.workspace import Workspace


@dataclass(frozen=True)
class SweepResult:
    """Every trial, and the best one's settings and run."""

    run_id: str
    trials: list[Trial]
    best: dict[str, Any]
    paste: str  # the winning settings, as a pipeline file
    best_run_id: str  # now the latest run
    resumed: bool


def run_sweep(config: Config, run: str | None = None) -> SweepResult:
    """Try the settings of sweep.space, or cross-validate. With `run`, on its cache and settings."""
    workspace = Workspace(config.workdir)
    like = workspace.run(run) if run else None
    named_data = data_settings(config, only_given=True) or not workspace.caches.all()
    if not named_data:
        cache = workspace.training_data(config, like)
    config = under_run(config, like.record.settings) if like else config
    space = Space(config)
    if named_data:
        cache = workspace.caches.ingest(config)[0]
        workspace.caches.make_latest(cache)
        cache.log_notes()
    typed = {key: value for key, value in cache.manifest.settings.items() if value is not None}
    settings = given(with_settings(config, typed))
    settings = {k: v for k, v in settings.items() if not k.startswith(("export.", "predict."))}
    file = workspace.folder / "runs/sweeps" / f"{digest(settings, cache.manifest.fingerprint)}.log"
    (output_folder(workspace.folder / "runs") / "sweeps").mkdir(exist_ok=True)
    with FileLock(file.with_suffix(".lock")), Tracker(config.workdir, ends_run=True) as tracker:
        study = Study(file, space, config.train.seed)
        if resumed := "run_id" in study.facts:
            tracker.run_id = study.facts["run_id"]
        else:
            name = f"sweep {data_name(under(config, typed))} {' '.join(space.choices)}".strip()
            study.save(run_id=tracker.start(name, {"data.fingerprint": cache.manifest.fingerprint}))
            tracker.params(settings | {"sweep.space": to_toml(space.choices)})
        config = with_settings(config, cache.manifest.made_with)
        sweep = _Sweep(workspace, config, cache, study, tracker)
        sweep.try_all(space.trials)
        if not (done := [trial for trial in study.trials if trial.score is not None]):
            file.unlink()  # so that the same command tries again
            raise TrainingError(f"Every trial failed. The first: {study.trials[0].error}")
        # AP often ties at the top, and then the loss decides.
        best = max(done, key=lambda trial: (round(trial.score or 0, 6), -trial.loss))
        winner = sweep.make_latest(best)
    paste = to_pipeline(best.settings)
    return SweepResult(tracker.run_id, study.trials, best.settings, paste, winner.id, resumed)


@dataclass
class _Sweep:
    workspace: Workspace
    config: Config
    cache: Cache
    study: Study
    tracker: Tracker

    def try_all(self, count: int) -> None:
        for number, trial in enumerate(self.study, 1):
            if trial.is_due:
                log.info(f"Trial {number}/{count}: {to_toml(trial.settings)}")
                try:
                    self._score(trial)
                    self.tracker.metrics({"trial_val_average_precision": trial.score or 0}, number)
                except (SentinelError, RuntimeError, MemoryError) as error:
                    trial.error, trial.retry = str(error), isinstance(error, StoreError)
                    log.warning(f"Trial {number} failed, and the sweep goes on: {error}")
                self.study.save_trials()

    def _score(self, trial: Trial) -> None:
        folds = self.config.sweep.folds
        while len(trial.run_ids) < (folds or 1):
            self.study.save_trials()
            trial.run_ids.append(self._train(trial, (len(trial.run_ids), folds) if folds else None))
        records = [self.workspace.run(run_id).record for run_id in trial.run_ids]
        scores = [record.val_average_precision for record in records]
        trial.score, trial.error = statistics.mean(scores), None
        trial.loss = statistics.mean(record.val_loss for record in records)
        trial.spread = statistics.stdev(scores) if folds else None
        self.study.save(best_run_id=None)

    def _train(self, trial: Trial, fold: tuple[int, int] | None) -> str:
        config, cache = with_settings(self.config, trial.settings), self.cache
        if data_settings(config) != data_settings(self.config):
            # With one test set for all, no trial is chosen on chips that another is tested on.
            cache = self.workspace.caches.ingest(config, base=cache)[0]
        return train(config, cache.path, Role(self.tracker.run_id, fold)).run_id

    def make_latest(self, best: Trial) -> Run:
        """The best trial's run. After cross-validation, it is trained once more, on all folds."""
        workspace, crossed = self.workspace, self.config.sweep.folds
        if not self.study.facts.get("best_run_id"):
            winner = workspace.run(self._train(best, None) if crossed else best.run_ids[0])
            if crossed and not winner.out_of_fold.exists():  # an ensemble has its own
                _write_out_of_fold(workspace, winner, list(map(workspace.run, best.run_ids)))
            with Tracker(workspace.folder, winner.id) as tracker:
                tracker.model(winner.model)
                tracker.tags({"sweep.best": True})
            self.study.save(best_run_id=winner.id)
        winner = workspace.run(self.study.facts["best_run_id"])
        winner.record.trial, winner.record.finished = False, time.time()
        winner.save()
        self.tracker.metrics({"best_val_average_precision": best.score or 0})
        self.tracker.tags({"sweep.best_settings": to_toml(best.settings)})
        return winner


def _write_out_of_fold(workspace: Workspace, winner: Run, folds: list[Run]) -> None:
    parts = []
    for number, fold in enumerate(folds, 1):
        cache = workspace.cache_of(fold)
        rows = cache.indices("val")
        parts.append((rows, load(fold.model).score_cache(cache, rows), np.full(len(rows), number)))
    winner.write_out_of_fold(cache, *map(np.concatenate, zip(*parts, strict=True)))
