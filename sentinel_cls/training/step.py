"""One optimiser step, from a batch to new weights, and the learning rate's schedule."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from sentinel_cls.config.sections import TrainConfig
from sentinel_cls.model.backbone import Backbone, fused
from sentinel_cls.model.network import Network
from sentinel_cls.runtime.devices import Hardware
from sentinel_cls.training.distributed import DistributedContext
from sentinel_cls.training.recipe import Recipe

_SMOOTHING = 0.1  # keeps a few wrong labels from dominating the gradient
_TEACHER_SHARE = 0.75  # of the target, in distillation
_HEAD_FACTOR = 3.0  # the head starts from zero, and has the furthest to go
# Neighbouring bands and pixels move together, so a full step would drown the pretrained filters.
_NEW_BAND_FACTOR = 0.1
_WARM_UP = 0.25


@dataclass
class Step:
    """Takes optimiser steps on `network`. With a `teacher`, towards its logits too."""

    network: Network
    settings: TrainConfig
    recipe: Recipe
    hardware: Hardware
    context: DistributedContext
    teacher: Callable[[Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        self.optimizer = _optimizer(self.network.backbone, self.settings, self.recipe)
        self.scaler = self.hardware.scaler()
        self._all_blocks: bool | None = None

    def begin_epoch(self, epoch: int) -> None:
        all_blocks = epoch >= self.recipe.enable_epoch
        if all_blocks != self._all_blocks:
            self._all_blocks = all_blocks
            recompute = self.settings.checkpoint_activations
            self.model = TrainingModel(self.network, self.recipe, all_blocks, recompute)
            self._wrapped = self.context.wrap(self.model, self.hardware.device)
            if self.settings.compile:
                self._wrapped.compile()
        self._wrapped.train()

    def __call__(self, chips: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        """Learn from this process's part of a batch. Returns its summed loss, on the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["factor"]
        loss = self._backward(chips, labels)
        if self.settings.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss

    def _backward(self, chips: Tensor, labels: Tensor) -> Tensor:
        """Accumulate the gradient of the mean loss over the global batch."""
        targets = labels * (1 - _SMOOTHING) + _SMOOTHING / 2
        if self.teacher:
            with torch.no_grad(), self.hardware.autocast():
                targets = targets.lerp(self.teacher(chips).sigmoid(), _TEACHER_SHARE)
        model, parts, total = self._wrapped, self.settings.accumulate, labels.new_zeros(())
        pairs = zip(chips.tensor_split(parts), targets.tensor_split(parts), strict=True)
        for part, (x, y) in enumerate(pairs, 1):
            local = part < parts and isinstance(model, DistributedDataParallel)
            with model.no_sync() if local else nullcontext():  # type: ignore[operator]
                with self.hardware.autocast():
                    logits = model(x)
                loss = binary_cross_entropy_with_logits(logits, y, reduction="sum")
                # Summed, so that uneven parts weigh what they hold. DDP divides by the processes.
                self.scaler.scale(loss * self.context.size / self.recipe.batch_size).backward()
            total += loss.detach()
        return total


def _optimizer(backbone: Backbone, settings: TrainConfig, recipe: Recipe) -> torch.optim.Optimizer:
    """Over all parameters, in an order that checkpoints rely on. Frozen ones get no gradient."""
    decay = settings.weight_decay / (100 if settings.optimizer == "sgd" else 1)
    head, stem = set(backbone.head_layer.parameters()), backbone.stem_layer[0].weight
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in backbone.parameters():
        key = _HEAD_FACTOR if parameter in head else 1.0, decay if parameter.ndim > 1 else 0.0
        if parameter is stem and not recipe.train_stem:
            key = _NEW_BAND_FACTOR, 0.0  # decay would reach the frozen filters too
        groups.setdefault(key, []).append(parameter)
    listed = [{"params": ps, "factor": f, "weight_decay": d} for (f, d), ps in groups.items()]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(listed, betas=(0.8, 0.99), fused=True)  # low betas, for short runs
    sgd = torch.optim.SGD(listed, momentum=0.9, nesterov=True, fused=True)
    # Fused SGD makes its buffers only in the first step, and some blocks join later.
    for parameter in backbone.parameters():
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def lr_factor(schedule: str, step: int, steps: int, plateaus: int) -> float:
    """The share of the peak learning rate at a step. It has no state to resume."""
    done = step / steps
    if schedule == "onecycle":
        return min((step + 1) / (steps * _WARM_UP), (1 - done) / (1 - _WARM_UP), 1)
    decay = {
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "step": 0.1 ** ((done >= 0.6) + (done >= 0.85)),
        "exponential": 0.01**done,
        "plateau": 0.3**plateaus,
    }[schedule]
    # Adam's first steps are full-sized whatever the gradient, and would wreck pretrained weights.
    return decay * min((step + 1) / min(20, 0.1 * steps), 1)


class TrainingModel(nn.Module):
    """The network with fewer FLOPs: frozen layers are fused, and zero-initialised blocks skipped
    unless `all_blocks`. It shares the layers that learn with `network`."""

    def __init__(
        self, network: Network, recipe: Recipe, all_blocks: bool, recompute: bool = False
    ) -> None:
        super().__init__()
        backbone, layer = network.backbone, network.backbone.stem_layer
        if recipe.train_stem:
            self.stem = backbone.stem()
        elif recipe.new_bands:
            self.stem = backbone.stem(_NewBandStem(*layer, recipe.new_bands))
        else:
            self.stem = backbone.stem(fused(*layer))
        self.blocks = nn.ModuleList()
        for stage, block in backbone.blocks():
            if stage <= recipe.freeze:
                self.blocks.append(block.frozen())
            else:
                skipped = block.is_zero_initialised and not all_blocks
                self.blocks.append(block.shortcut() if skipped else block)
        self.preprocess, self.recompute = network.preprocess, recompute
        self.head, self.head_layer = backbone.head, backbone.head_layer  # DDP must find its weights

    def forward(self, chips: Tensor) -> Tensor:
        x = self.stem(self.preprocess(chips))
        for block in self.blocks:
            x = _recomputed(block, x) if self.recompute and self.training else block(x)
        return self.head(x)


class _NewBandStem(nn.Module):
    """The frozen stem, but for the filters of bands that it was not trained on."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d, new: tuple[int, ...]) -> None:
        super().__init__()
        assert norm.running_mean is not None and norm.running_var is not None
        self.weight = convolution.weight
        gain = (norm.weight * (norm.running_var + norm.eps).rsqrt()).detach()
        self.gain, self.bias = gain.view(-1, 1, 1, 1), norm.bias.detach() - norm.running_mean * gain
        self.learns = torch.zeros(
            convolution.in_channels, 1, 1, dtype=torch.bool, device=gain.device
        )
        self.learns[list(new)] = True

    def forward(self, x: Tensor) -> Tensor:
        weight = torch.where(self.learns, self.weight, self.weight.detach())
        return functional.conv2d(x, weight * self.gain, self.bias, stride=2, padding=3)


def _recomputed(block: nn.Module, x: Tensor) -> Tensor:
    return checkpoint(
        block, x, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_held(block))
    )


@contextmanager
def _statistics_held(block: nn.Module) -> Iterator[None]:
    """The second pass over a batch must not count in BatchNorm's running statistics."""
    norms = [m for m in block.modules() if isinstance(m, nn.BatchNorm2d | nn.SyncBatchNorm)]
    before = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm, (_, count) in zip(norms, before, strict=True):
        assert count is not None
        norm.momentum, norm.num_batches_tracked = 0.0, count.clone()
    try:
        yield
    finally:
        for norm, (momentum, count) in zip(norms, before, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, count
