"""The network as a step runs it: the same function, with fewer FLOPs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from sentinel_cls.model.backbone import fused
from sentinel_cls.model.network import Network
from sentinel_cls.training.recipe import Recipe


class TrainingModel(nn.Module):
    """The network with fewer FLOPs: frozen layers are fused, and zero-initialised blocks skipped
    unless `all_blocks`. It shares the layers that learn with `network`."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        all_blocks: bool,
        recompute: bool = False,
        size: int | None = None,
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
        self.stages = [stage for stage, _ in backbone.blocks()]
        self.run, self.recompute, self.size = network.run, recompute, size
        # `run` reaches these by itself, but DDP must find them here.
        self.head, self.branch = nn.ModuleList(backbone.head_layers), network.branch

    def forward(self, chips: Tensor) -> Tensor:
        recompute = self.recompute and self.training
        blocks = (partial(_recomputed, block) if recompute else block for block in self.blocks)
        return self.run(chips, self.stem, zip(self.stages, blocks, strict=True), self.size)


class _NewBandStem(nn.Module):
    """To resume runs of format 1: the frozen stem, but for the filters of new bands."""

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
