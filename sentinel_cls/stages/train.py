"""The train stage: cache -> model. torchrun runs this module in each of its processes."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sentinel_cls.config.loading import load_config, under
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import TrainingError
from sentinel_cls.metrics.decision import fit_decision_rule
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.runtime import console
from sentinel_cls.runtime.console import log
from sentinel_cls.training.launch import launch, work
from sentinel_cls.training.recipe import Recipe
from sentinel_cls.workspace.recorder import Role, RunRecorder, training_settings
from sentinel_cls.workspace.runs import Run
from sentinel_cls.workspace.workspace import Workspace, with_fold


@dataclass(frozen=True)
class TrainResult:
    """`weights` names what training started from."""

    run_id: str
    model: Path
    epochs: int
    seconds: float
    resumed: bool
    val_average_precision: float
    weights: str


def run_train(config: Config, run: str | None = None) -> TrainResult:
    """Fine-tune on the latest cache that agrees with the data settings given.

    With `run`, on that run's cache and with its settings, under those given.
    An unfinished run of the same settings and data is continued.
    """
    workspace = Workspace(config.workdir)
    like = workspace.run(run) if run else None
    cache, role = workspace.training_data(config, like), Role()
    if like:
        record, config = like.record, under(config, like.record.settings)
        same = training_settings(config) == training_settings(load_config(None, record.settings))
        if same and not record.finished and record.fingerprint == cache.manifest.fingerprint:
            role = Role(record.parent, record.fold, resume=like.id)
    return train(config, cache.path, role)


def train(config: Config, cache_path: Path, role: Sequence[Any] = ()) -> TrainResult:
    """Fine-tune on this very cache. `role` holds the fields of a `Role`."""
    if config.train.processes > 1 and "RANK" not in os.environ:
        arguments = {"cache_path": cache_path, "role": role}
        fields = launch("sentinel_cls.stages.train", config, arguments)
        return TrainResult(model=Path(fields.pop("model")), **fields)
    role = Role(*role)
    cache = with_fold(Cache.open(Path(cache_path)), role.fold)
    with ExitStack() as cleanup:
        # Opened before torch is imported, so that MLflow starts up meanwhile.
        recorder = RunRecorder(config, cache, cleanup) if console.is_main_process() else None
        return _train(config, cache, role, recorder, cleanup)


def _train(
    config: Config, cache: Cache, role: Role, recorder: RunRecorder | None, cleanup: ExitStack
) -> TrainResult:
    started = time.perf_counter()
    import torch

    from sentinel_cls.model.files import save_model
    from sentinel_cls.model.network import Network
    from sentinel_cls.runtime.devices import set_up
    from sentinel_cls.training.checkpoint import Checkpoint
    from sentinel_cls.training.distributed import join
    from sentinel_cls.training.loop import Trainer
    from sentinel_cls.training.prepare import prepare

    settings = config.train
    hardware = set_up(settings.device, settings.precision, settings.deterministic)
    context = cleanup.enter_context(join(hardware.device))
    spec, state, recipe = context.from_main(lambda: prepare(config, cache, hardware, context.size))
    if spec.fingerprint != cache.manifest.fingerprint:
        raise TrainingError("The machines' caches differ. Copy one work directory's cache to all.")
    trainer = Trainer(Network(spec, state), cache, spec, settings, recipe, hardware, context)

    def begin() -> tuple[Run, bool, Checkpoint | None]:
        assert recorder
        run, resumed = recorder.begin(recipe.model_dump(), trainer.facts(), role)
        return run, resumed, Checkpoint.load(run.checkpoint) if run.checkpoint.exists() else None

    run, resumed, saved = context.from_main(begin)
    if (first := Recipe(**run.record.recipe)) != recipe:  # "max" finds another size on another day
        trainer = replace(trainer, recipe=first)
    trainer.checkpoint = run.checkpoint
    if saved:
        trainer.restore(saved)
    log.info(f"Training {run.record.name}: {trainer}")
    try:
        progress = trainer.fit(lambda *epoch: recorder.epoch(*epoch) if recorder else None)
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            "The device ran out of memory. Raise train.accumulate, set "
            "train.checkpoint_activations=true, or lower model.input_size."
        ) from error

    labels, logits = cache.labels[cache.indices("val")], np.array(progress.val_logits)
    rule = fit_decision_rule(labels, logits, config.evaluate)
    quality, seconds = average_precision(labels, logits), time.perf_counter() - started
    if recorder:
        spec = spec.model_copy(update=rule._asdict() | {"run_id": run.id})
        save_model(run.model, trainer.network, spec)
        outcome = {"epochs": progress.epoch, "seconds": seconds, "val_loss": progress.best_loss}
        recorder.finish(run, outcome | {"val_average_precision": quality}, progress.best_epoch)
    return TrainResult(run.id, run.model, progress.epoch, seconds, resumed, quality, spec.weights)


if __name__ == "__main__":
    work(train)
