"""The train stage: cache -> model. torchrun runs this module in each of its processes."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sentinel_cls.config.loading import load_config, under
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import TrainingError
from sentinel_cls.metrics.decision import calibrated_loss
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.runtime import console
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.processes import huge_pages
from sentinel_cls.training.launch import launch, work
from sentinel_cls.training.recipe import Recipe
from sentinel_cls.workspace.recorder import Role, RunRecorder, training_settings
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
        own = workspace.caches.with_fingerprint(record.fingerprint, record.cache)
        if same and not record.finished and own and cache.holds_same(own):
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
    with huge_pages(), ExitStack() as cleanup:
        # Opened before torch is imported, so that MLflow starts up meanwhile.
        recorder = RunRecorder(config, cache, cleanup) if console.is_main_process() else None
        return _train(config, cache, role, recorder, cleanup)


def _train(
    config: Config, cache: Cache, role: Role, recorder: RunRecorder | None, cleanup: ExitStack
) -> TrainResult:
    started, settings = time.perf_counter(), config.train
    from sentinel_cls.model.model import save_model
    from sentinel_cls.runtime.devices import set_up
    from sentinel_cls.training.detection import trainer_for
    from sentinel_cls.training.distributed import join
    from sentinel_cls.training.finishing import Member, finish
    from sentinel_cls.training.prepare import member_folds, prepare

    hardware = cleanup.enter_context(
        set_up(settings.device, settings.precision, settings.deterministic)
    )
    context = cleanup.enter_context(join(hardware.device))
    folds, members = member_folds(config, cache, role.parent is not None), list[Member]()
    count = len(folds)
    for number, fold in enumerate(folds):
        seeded = settings.model_copy(update={"seed": settings.seed + number})
        own = config.model_copy(update={"train": seeded})
        # All members are fitted to the first fold's statistics, since they share one input.
        spec, state, recipe = context.from_main(
            partial(prepare, own, folds[0], hardware, context.size, count)
        )
        if spec.fingerprint != cache.manifest.fingerprint:
            raise TrainingError(
                "The machines' caches differ. Copy one work directory's cache to all."
            )
        if members:  # a resumed run keeps its own input, whatever today's device suggests
            spec = members[0].network.spec
        trainer = trainer_for(spec).of(spec, state, fold, seeded, recipe, hardware, context)
        if number == 0:
            begin = partial(RunRecorder.begin, recorder, recipe.model_dump(), trainer.facts(), role)  # type: ignore[arg-type]
            run, resumed = context.from_main(begin)
        trainer = trainer.resuming(run.member_checkpoint(number), Recipe(**run.record.recipe))
        trainer.initial = None if members else state  # later members take the first one's size
        log.info(f"Training {run.record.name}: {trainer}")
        progress = trainer.fit(partial(_report, recorder, number, count))
        if number < count - 1:
            trainer.save()
        members.append(trainer.held_out())

    model, spec, rows, logits, objects = finish(members, trainer.spec, config.evaluate)
    labels, seconds = cache.labels[rows], time.perf_counter() - started
    quality = objects.matches.average_precision() if objects else average_precision(labels, logits)
    if recorder:
        save_model(run.model, model, spec.model_copy(update={"run_id": run.id}))
        if objects:
            run.write_held_out(objects)
        if count > 1:
            numbers = np.repeat(np.arange(count) + 1, [len(member.logits) for member in members])
            run.write_out_of_fold(cache, rows, spec.probability(logits), numbers)
        outcome = {"epochs": progress.epoch, "seconds": seconds, "val_average_precision": quality}
        recorder.finish(
            run,
            outcome | {"val_loss": calibrated_loss(labels, logits)},
            progress.best_epoch,
            spec.input_size,
        )
        for number in range(count):
            run.member_checkpoint(number).unlink(missing_ok=True)
    return TrainResult(run.id, run.model, progress.epoch, seconds, resumed, quality, spec.weights)


def _report(
    recorder: RunRecorder | None,
    member: int,
    members: int,
    metrics: dict[str, float],
    epoch: int,
    epochs: int,
) -> None:
    """An ensemble's epochs count on from one member to the next."""
    if recorder:
        recorder.epoch(metrics, member * epochs + epoch, members * epochs)


if __name__ == "__main__":
    work(train)
