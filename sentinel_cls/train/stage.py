"""The train stage: cache -> model."""

import os
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sentinel_cls import console
from sentinel_cls.config import Config
from sentinel_cls.errors import TrainingError
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.ingest.shelf import in_fold
from sentinel_cls.ingest.stage import current_cache
from sentinel_cls.runs import Run
from sentinel_cls.train.journal import Journal


@dataclass(frozen=True)
class TrainResult:
    run_id: str
    model: Path
    epochs: int
    seconds: float
    resumed: bool
    val_average_precision: float
    weights: str


@dataclass(frozen=True)
class Role:
    """A training's place in a sweep."""

    parent: str | None = None
    fold: tuple[int, int] | None = None


def run_train(config: Config) -> TrainResult:
    """Fine-tune on the latest cache that agrees with the data settings given.

    An unfinished run of the same settings and data is continued.
    """
    return train(config, Role())


def train(config: Config, role: Role) -> TrainResult:
    started = time.perf_counter()
    cache = current_cache(config)
    if config.train.processes > 1 and "RANK" not in os.environ:
        from sentinel_cls.train.launch import launch

        fields = launch(config, asdict(role))
        return TrainResult(model=Path(fields.pop("model")), **fields)
    cache = in_fold(cache, role.fold)
    with ExitStack() as cleanup:
        # Opened before torch is imported, so that MLflow starts up meanwhile.
        journal = Journal(config, cache, cleanup) if console.is_first_process() else None
        try:
            return _train(config, cache, role, journal, cleanup, started)
        except BaseException as error:
            if journal and journal.tracker.run_id:
                journal.tracker.status(
                    "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
                )
            raise


def _train(
    config: Config,
    cache: Cache,
    role: Role,
    journal: Journal | None,
    cleanup: ExitStack,
    started: float,
) -> TrainResult:
    import torch

    from sentinel_cls import scores
    from sentinel_cls.model.network import Network
    from sentinel_cls.model.store import save_model
    from sentinel_cls.train.batches import Batches
    from sentinel_cls.train.checkpoint import Checkpoint
    from sentinel_cls.train.hardware import set_up
    from sentinel_cls.train.loop import Trainer
    from sentinel_cls.train.prepare import prepare
    from sentinel_cls.train.recipe import Recipe
    from sentinel_cls.train.world import join

    hardware = set_up(config.train)
    world = cleanup.enter_context(join(hardware.device))
    spec, state, recipe = world.from_leader(lambda: prepare(config, cache, hardware, world.size))
    if spec.fingerprint != cache.manifest.fingerprint:
        raise TrainingError("The machines' caches differ. Copy one work directory's cache to all.")
    batches = Batches(cache, spec, config.train, hardware)
    trainer = Trainer(Network(spec, state), cache, batches, config.train, recipe, hardware, world)

    def begin() -> tuple[Run, bool, Checkpoint | None]:
        assert journal
        facts = {
            "model.weights": spec.weights,
            "model.bands": " ".join(spec.bands),
            "model.input_size": spec.input_size,
            "train.device": hardware.device.type,
            "train.precision": hardware.precision,
            "train.processes": world.size,
            "train.stream": batches.streams,
        }
        run, resumed = journal.begin(recipe.model_dump(), facts, role.parent, role.fold)
        return run, resumed, Checkpoint.load(run.checkpoint) if run.checkpoint.exists() else None

    run, resumed, saved = world.from_leader(begin)
    if (first := Recipe(**run.record.recipe)) != recipe:  # "max" finds another size on another day
        recipe = first
        trainer = Trainer(trainer.network, cache, batches, config.train, recipe, hardware, world)
    trainer.checkpoint = run.checkpoint
    if saved:
        trainer.restore(saved)
    console.say(
        f"Training {run.record.name}: {len(cache.indices('train')):,} chips of {cache.path.name}, "
        f"{len(spec.bands)} bands at {spec.input_size} px, batch {recipe.batch_size}, "
        f"{hardware.precision} on {hardware.device.type}" + f" x {world.size}" * (world.size > 1)
    )
    try:
        progress = trainer.fit(lambda m, e: journal.epoch(m, e, recipe.epochs) if journal else None)
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            "The device ran out of memory. Raise train.accumulate, set "
            "train.checkpoint_activations=true, or lower model.input_size."
        ) from error

    labels, logits = cache.labels[cache.indices("val")], np.array(progress.val_logits)
    slope, intercept, loss = scores.calibrate(labels, logits)
    spec = spec.model_copy(update={"slope": slope, "intercept": intercept, "run_id": run.id})
    threshold = scores.choose_threshold(labels, spec.probability(logits), config.evaluate)
    quality, seconds = scores.average_precision(labels, logits), time.perf_counter() - started
    if journal:
        save_model(run.model, trainer.network, spec.model_copy(update={"threshold": threshold}))
        outcome = {"epochs": progress.epoch, "seconds": seconds, "val_loss": loss}
        journal.finish(run, outcome | {"val_average_precision": quality}, progress.best_epoch)
    return TrainResult(run.id, run.model, progress.epoch, seconds, resumed, quality, spec.weights)
