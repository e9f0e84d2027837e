"""The one training loop: for fine-tuning, and for distillation after pruning."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from sentinel_cls.config.sections import TrainConfig
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import ConfigError, TrainingError
from sentinel_cls.metrics.decision import calibrated_loss
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.model.backbone import State
from sentinel_cls.model.detector import make_network
from sentinel_cls.model.network import Network
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.runtime import console
from sentinel_cls.runtime.devices import Hardware
from sentinel_cls.training.batches import Batches, Sampler, unaugmented
from sentinel_cls.training.checkpoint import Checkpoint, Progress
from sentinel_cls.training.distributed import DistributedContext
from sentinel_cls.training.finishing import Member
from sentinel_cls.training.recipe import HARD, Recipe
from sentinel_cls.training.step import Step, lr_factor

_LOOK_EVERY = 100  # steps between looks at the loss; each look waits for the device
_SAVE_EVERY = 120  # seconds between checkpoints within an epoch


@dataclass
class Trainer:
    """Runs epochs of `Step`s, validates after each, and keeps the best one and a checkpoint."""

    network: Network
    cache: Cache
    spec: ModelSpec
    settings: TrainConfig
    recipe: Recipe
    hardware: Hardware
    context: DistributedContext = field(default_factory=DistributedContext)
    checkpoint: Path | None = None
    teacher: Callable[[Tensor], Tensor] | None = None  # chips -> logits to imitate
    # The weights to begin anew from, if the task proves hard. None keeps the input size.
    initial: State | None = None

    def __post_init__(self) -> None:
        settings, rows = self.settings, self.cache.indices("train")
        if self.recipe.batch_size < 2 * self.context.size * settings.accumulate:
            raise ConfigError(
                f"train.batch_size={self.recipe.batch_size} leaves BatchNorm fewer than 2 chips in "
                "a pass. Raise it, or lower train.accumulate or train.processes."
            )
        self.network.to(self.hardware.device)
        self.sampler: Any = Sampler(
            rows, self.cache.labels[rows], self.recipe.batch_size, settings.seed, settings.balance
        )
        self.step = Step(
            self.network, settings, self.recipe, self.hardware, self.context, self.teacher
        )
        self.progress = Progress()
        self.best: dict[str, Tensor] = {}

    @classmethod
    def of(cls, spec: ModelSpec, state: State, cache: Cache, *others: Any) -> Self:
        """With a network of its own, that starts from `state`."""
        return cls(make_network(spec, copy.deepcopy(state)), cache, spec, *others)

    def resuming(self, checkpoint: Path, recipe: Recipe) -> Self:
        """The trainer that goes on from `checkpoint`, if there is one, and writes to it.

        It has the run's own network and `recipe`: defaults vary with the device and the release.
        """
        saved = self.context.from_main(lambda: checkpoint.exists() and Checkpoint.load(checkpoint))
        if not saved:
            self.checkpoint = checkpoint
            return self
        spec = saved.spec or self.spec.model_copy(
            update={"format": 1, "stem": None, "branch_stage": None}
        )
        network = make_network(spec, copy.deepcopy(saved.weights))
        trainer = replace(self, network=network, spec=spec, recipe=recipe, checkpoint=checkpoint)
        trainer.progress, trainer.best = saved.progress, saved.best or saved.weights
        optimizer = trainer.step.optimizer
        optimizer.load_state_dict(optimizer.state_dict() | {"state": saved.optimizer})
        if saved.scaler:
            trainer.step.scaler.load_state_dict(saved.scaler)
        return trainer

    def held_out(self) -> Member:
        """Once it is fitted."""
        return Member(self.network, self.cache, np.array(self.progress.val_logits))

    def __str__(self) -> str:
        processes = f" x {self.context.size}" if self.context.size > 1 else ""
        return (
            f"{len(self.sampler.chips):,} chips of {self.cache.path.name}, {len(self.spec.bands)} "
            f"bands at {self.spec.input_size} px, batch {self.recipe.batch_size}, "
            f"{self.hardware.precision} on {self.hardware.device.type}{processes}"
        )

    def facts(self) -> dict[str, object]:
        """What was worked out for the settings that were left open."""
        return {
            "model.weights": self.spec.weights,
            "model.bands": " ".join(self.spec.bands),
            "model.input_size": self.spec.input_size,
            "train.device": self.hardware.device.type,
            "train.precision": self.hardware.precision,
            "train.processes": self.context.size,
            "model.stages": max(stage for stage, _ in self.network.backbone.blocks()),
            "train.stream": self.batches.streams,
            "train.cuda_graphs": self.step.uses_graph,
        }

    @cached_property
    def batches(self) -> Any:
        return Batches(self.cache, self.spec, self.settings, self.hardware)

    def fit(self, report: Callable[[dict[str, float], int, int], None]) -> Progress:
        """Train to the end, and leave the network with the weights of its best epoch."""
        progress, early = self.progress, self.recipe.early_epochs
        if self._enlarged and progress.step == 0:  # an earlier member found the task hard
            progress.epoch, progress.step = early, early * self.sampler.steps
        while progress.epoch < self.epochs and not self._out_of_patience():
            metrics = self._train_epoch()
            progress.epoch += 1
            metrics |= self._end_epoch()
            report(metrics, progress.epoch, self.epochs)
            if progress.epoch == early:
                self._enlarge_if_hard()
            if progress.epoch < self.epochs:
                self.save()
        self.network.load_tensors(self.best)
        self.network.eval()
        return progress

    @property
    def epochs(self) -> int:
        recipe = self.recipe
        return recipe.early_epochs + recipe.hard_epochs if self._enlarged else recipe.epochs

    @property
    def _enlarged(self) -> bool:
        return self.spec.input_size == self.recipe.hard_size

    def _enlarge_if_hard(self) -> None:
        """Small objects need more pixels than land cover does, and only validation can tell."""
        labels, size = self.cache.labels[self.cache.indices("val")], self.recipe.hard_size
        logits = np.array(self.progress.val_logits)
        if not (size and self.initial) or average_precision(labels, logits) >= HARD:
            return
        console.log.info(f"A hard task: starting again at {size} px. model.input_size sets a size")
        self.spec = self.network.spec = self.spec.model_copy(update={"input_size": size})
        # What was learnt at the small size would hold the large one back.
        self.network.load_tensors(self.initial)
        self.step.optimizer.state.clear()
        self.progress.plateaus = 0

    def _train_epoch(self) -> dict[str, float]:
        progress, steps = self.progress, self.sampler.steps
        done = progress.step - progress.epoch * steps
        total = torch.zeros((), device=self.hardware.device)
        started = saved = time.perf_counter()
        title = f"Epoch {progress.epoch + 1}/{self.epochs}"
        with console.progress(title, steps, done) as advance:
            for loss in self.steps():
                total += loss
                advance(1)
                if progress.step % _LOOK_EVERY == 0:
                    self._require_finite(self.context.sum(total.clone()).item())
                    if time.perf_counter() - saved > _SAVE_EVERY:
                        self.save()
                        saved = time.perf_counter()
        chips = max(1, steps - done) * self.recipe.batch_size
        mean_loss = self._require_finite(self.context.sum(total).item() / chips)
        speed = chips / (time.perf_counter() - started)
        lr = self._learning_rate(progress.step - 1)
        return {"train_loss": mean_loss, "images_per_second": speed, "learning_rate": lr}

    def steps(self) -> Iterator[Tensor]:
        """Take the epoch's remaining steps, yielding each one's summed loss on the device."""
        progress, context = self.progress, self.context
        self.step.begin_epoch(progress.epoch)
        done = progress.step - progress.epoch * self.sampler.steps
        plan = self.sampler.epoch(progress.epoch)[done:]
        batches = self.batches([samples[context.rank :: context.size] for samples in plan])
        for _ in plan:
            with record_function("data"):
                chips, labels = next(batches)
            loss = self.step(chips, labels, self._learning_rate(progress.step))
            progress.step += 1
            yield loss

    def _learning_rate(self, step: int) -> float:
        recipe, steps = self.recipe, self.sampler.steps
        start, end = 0, recipe.epochs * steps
        if self._enlarged and step >= recipe.early_epochs * steps:  # the schedule begins anew
            start, end = recipe.early_epochs * steps, self.epochs * steps
        schedule, plateaus = self.settings.schedule, self.progress.plateaus
        return recipe.lr * lr_factor(schedule, step - start, end - start, plateaus)

    @torch.no_grad()
    def validate(self) -> np.ndarray:
        """The logit of every validation chip, each scored once by one process."""
        model = self.step.model.eval()
        self.context.average_statistics(model)
        rows = self.cache.indices("val")
        # No activations are kept, so twice a pass fits.
        size = 2 * max(1, self.recipe.batch_size // self.settings.accumulate // self.context.size)
        starts = range(0, len(rows), size)[self.context.rank :: self.context.size]
        plan = [unaugmented(rows[start : start + size]) for start in starts]
        logits = torch.zeros(len(rows), device=self.hardware.device)
        with self.hardware.autocast():
            # Not through DDP's wrapper, which would wait for processes that have fewer batches.
            for start, (chips, _) in zip(starts, self.batches(plan), strict=True):
                logits[start : start + size] = model(chips)
        scores = self.context.sum(logits).cpu().numpy()
        self._require_finite(float(scores.sum()))
        return scores

    def _end_epoch(self) -> dict[str, float]:
        logits, labels = self.validate(), self.cache.labels[self.cache.indices("val")]
        # By loss: on a few hundred chips, AP jumps with one chip, or is 1.0 in every epoch.
        loss = calibrated_loss(labels, logits)
        # An epoch at the smaller size is another model, so the first at full size replaces it.
        self._keep_if_best(
            loss, logits.tolist(), self.progress.epoch == self.recipe.early_epochs + 1
        )
        return {"val_loss": loss, "val_average_precision": average_precision(labels, logits)}

    def _keep_if_best(self, loss: float, logits: list[float], always: bool) -> None:
        progress = self.progress
        if always or progress.best_loss is None or loss < progress.best_loss:
            progress.best_epoch, progress.best_loss, progress.val_logits = (
                progress.epoch,
                loss,
                logits,
            )
            self.best = {k: v.detach().clone() for k, v in self.network.tensors().items()}
        else:
            progress.plateaus += 1

    def _out_of_patience(self) -> bool:
        waited = self.progress.epoch - self.progress.best_epoch
        at_full_size = self.progress.epoch > self.recipe.early_epochs
        return at_full_size and waited >= (self.settings.patience or math.inf)

    def _require_finite(self, value: float) -> float:
        if not math.isfinite(value):
            kept = self.checkpoint and self.checkpoint.exists()
            raise TrainingError(
                f"The loss is not finite by step {self.progress.step}: training has diverged. "
                f"Lower train.lr (now {self.recipe.lr:g}), set train.clip=1, or try "
                "train.precision=fp32."
                + (f" The last good checkpoint is {self.checkpoint}." if kept else "")
            )
        return value

    def save(self) -> None:
        if self.checkpoint and self.context.is_main:
            progress, weights = self.progress, self.network.tensors()
            is_best = progress.step == progress.best_epoch * self.sampler.steps
            moments = self.step.optimizer.state_dict()["state"]
            best = {} if is_best else self.best
            state = Checkpoint(
                progress, weights, best, moments, self.step.scaler.state_dict(), self.spec
            )
            state.save(self.checkpoint)
