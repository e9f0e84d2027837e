"""The one training loop: for fine-tuning, and for recovery after pruning."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import record_function

from sentinel_cls import console
from sentinel_cls.config import TrainConfig
from sentinel_cls.errors import ConfigError, TrainingError
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.model.network import Network
from sentinel_cls.scores import average_precision, calibrate
from sentinel_cls.train.batches import Batches, plain_draws
from sentinel_cls.train.checkpoint import Checkpoint, Progress
from sentinel_cls.train.hardware import Hardware
from sentinel_cls.train.optimizer import make_optimizer, rate_factor, set_rate
from sentinel_cls.train.recipe import Recipe
from sentinel_cls.train.sampling import Sampler
from sentinel_cls.train.trainee import Trainee
from sentinel_cls.train.world import World

_SMOOTHING = 0.1  # keeps a few wrong labels from dominating the gradient
_LOOK_EVERY = 100  # steps between looks at the loss; each look waits for the device
_SAVE_EVERY = 120  # seconds between checkpoints within an epoch


@dataclass
class Trainer:
    network: Network
    cache: Cache
    batches: Batches
    settings: TrainConfig
    recipe: Recipe
    hardware: Hardware
    world: World = field(default_factory=World)
    checkpoint: Path | None = None
    teacher: Callable[[Tensor], Tensor] | None = None  # chips -> logits to imitate

    def __post_init__(self) -> None:
        settings, rows = self.settings, self.cache.indices("train")
        if self.recipe.batch_size < 2 * self.world.size * settings.accumulate:
            raise ConfigError(
                f"train.batch_size={self.recipe.batch_size} leaves BatchNorm fewer than 2 chips in "
                "a pass. Raise it, or lower train.accumulate or train.processes."
            )
        self.network.to(self.hardware.device)
        self.sampler = Sampler(
            rows, self.cache.labels[rows], self.recipe.batch_size, settings.seed, settings.balance
        )
        self.optimizer = make_optimizer(self.network, settings, self.recipe)
        self.scaler = self.hardware.scaler()
        self.progress = Progress()
        self.best: dict[str, Tensor] = {}
        self._awake: bool | None = None

    def fit(self, report: Callable[[dict[str, float], int], None]) -> Progress:
        """Train to the end, and leave the network with the weights of its best epoch."""
        progress, epochs = self.progress, self.recipe.epochs
        while progress.epoch < epochs and not self._out_of_patience():
            metrics = self._train_epoch()
            logits = self.validate()
            progress.epoch += 1
            metrics |= self._keep_if_best(logits)
            report(metrics, progress.epoch)
            if progress.epoch < epochs:
                self._save()
        self.network.resnet.load_state_dict(self.best)
        self.network.eval()
        return progress

    def _train_epoch(self) -> dict[str, float]:
        progress, steps = self.progress, self.sampler.steps
        done = progress.step - progress.epoch * steps
        total = torch.zeros((), device=self.hardware.device)
        started = saved = time.perf_counter()
        title = f"Epoch {progress.epoch + 1}/{self.recipe.epochs}"
        with console.progress(title, steps, done) as advance:
            for loss in self.steps():
                total += loss
                advance(1)
                if progress.step % _LOOK_EVERY == 0:
                    self._require_finite(self.world.sum(total.clone()).item())
                    if time.perf_counter() - saved > _SAVE_EVERY:
                        self._save()
                        saved = time.perf_counter()
        chips = max(1, steps - done) * self.recipe.batch_size
        mean_loss = self._require_finite(self.world.sum(total).item() / chips)
        speed = chips / (time.perf_counter() - started)
        rate = self._rate(progress.step - 1)
        return {"train_loss": mean_loss, "images_per_second": speed, "learning_rate": rate}

    def steps(self) -> Iterator[Tensor]:
        """Take the epoch's remaining steps, yielding each one's summed loss on the device."""
        progress, settings, world = self.progress, self.settings, self.world
        model = self._model().train()
        done = progress.step - progress.epoch * self.sampler.steps
        plan = self.sampler.epoch(progress.epoch)[done:]
        batches = self.batches([draws[world.rank :: world.size] for draws in plan])
        for _ in plan:
            with record_function("data"):
                chips, labels = next(batches)
            set_rate(self.optimizer, self._rate(progress.step))
            loss = self._backward(model, chips, labels)
            if settings.clip:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            progress.step += 1
            yield loss

    def _rate(self, step: int) -> float:
        steps = self.recipe.epochs * self.sampler.steps
        factor = rate_factor(self.settings.schedule, step, steps, self.progress.plateaus)
        return self.recipe.lr * factor

    def _backward(self, model: nn.Module, chips: Tensor, labels: Tensor) -> Tensor:
        """Accumulate the gradient of the mean loss over the global batch."""
        targets = labels * (1 - _SMOOTHING) + _SMOOTHING / 2
        if self.teacher:
            with torch.no_grad(), self.hardware.autocast():
                targets = targets.lerp(self.teacher(chips).float().sigmoid(), 0.75)
        parts = self.settings.accumulate
        total = labels.new_zeros(())
        pairs = zip(chips.tensor_split(parts), targets.tensor_split(parts), strict=True)
        for part, (x, y) in enumerate(pairs, 1):
            quiet = part < parts and isinstance(model, DistributedDataParallel)
            with model.no_sync() if quiet else nullcontext():  # type: ignore[operator]
                with self.hardware.autocast():
                    logits = model(x)
                loss = binary_cross_entropy_with_logits(logits, y, reduction="sum")
                # Summed, so that uneven parts weigh what they hold. DDP divides by the processes.
                self.scaler.scale(loss * self.world.size / self.recipe.batch_size).backward()
            total += loss.detach()
        return total

    def _model(self) -> nn.Module:
        """The trainee for this epoch, wrapped for DDP."""
        settings, awake = self.settings, self.progress.epoch >= self.recipe.wake_epoch
        if awake != self._awake:
            self._awake = awake
            self._trainee = Trainee(
                self.network, self.recipe, awake=awake, save_memory=settings.checkpoint_activations
            )
            self._wrapped = self.world.wrap(self._trainee, self.hardware.device)
            if settings.compile:
                self._wrapped.compile()
        return self._wrapped

    @torch.no_grad()
    def validate(self) -> np.ndarray:
        """The logit of every validation chip, each scored once by one process."""
        self._model().eval()
        rows = self.cache.indices("val")
        size = max(2, self.recipe.batch_size // self.settings.accumulate)
        starts = range(0, len(rows), size)[self.world.rank :: self.world.size]
        plan = [plain_draws(rows[start : start + size]) for start in starts]
        logits = torch.zeros(len(rows), device=self.hardware.device)
        with self.hardware.autocast():
            # Not through DDP's wrapper, which would wait for processes that have fewer batches.
            for start, (chips, _) in zip(starts, self.batches(plan), strict=True):
                logits[start : start + size] = self._trainee(chips)
        scores = self.world.sum(logits).cpu().numpy()
        self._require_finite(float(scores.sum()))
        return scores

    def _keep_if_best(self, logits: np.ndarray) -> dict[str, float]:
        progress, labels = self.progress, self.cache.labels[self.cache.indices("val")]
        # By loss: on a few hundred chips, AP jumps with one chip, or is 1.0 in every epoch.
        loss = calibrate(labels, logits).loss
        if progress.best_loss is None or loss < progress.best_loss:
            progress.best_epoch, progress.best_loss = progress.epoch, loss
            progress.val_logits = logits.tolist()
            self.best = {k: v.detach().clone() for k, v in self.network.resnet.state_dict().items()}
        else:
            progress.plateaus += 1
        return {"val_loss": loss, "val_average_precision": average_precision(labels, logits)}

    def _out_of_patience(self) -> bool:
        waited = self.progress.epoch - self.progress.best_epoch
        return self.settings.patience is not None and waited >= self.settings.patience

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

    def _save(self) -> None:
        if self.checkpoint and self.world.leads:
            progress, weights = self.progress, self.network.resnet.state_dict()
            is_best = progress.step == progress.best_epoch * self.sampler.steps
            moments = self.optimizer.state_dict()["state"]
            best = {} if is_best else self.best
            state = Checkpoint(progress, weights, best, moments, self.scaler.state_dict())
            state.save(self.checkpoint)

    def restore(self, saved: Checkpoint) -> None:
        self.progress, self.best = saved.progress, saved.best or saved.weights
        self.network.resnet.load_state_dict(saved.weights)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": saved.optimizer})
        if saved.scaler:
            self.scaler.load_state_dict(saved.scaler)
