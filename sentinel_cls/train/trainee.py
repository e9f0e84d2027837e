"""The network as the loop runs it: the same function, with less arithmetic."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.checkpoint import checkpoint
from torchvision.models.resnet import BasicBlock

from sentinel_cls.model.network import Network, is_silent
from sentinel_cls.train.recipe import Recipe


class Trainee(nn.Module):
    """Shares the layers that learn with `network`, and holds faster copies of the frozen ones."""

    def __init__(self, network: Network, recipe: Recipe, *, awake: bool, save_memory: bool) -> None:
        super().__init__()
        resnet = network.resnet
        if recipe.train_stem:
            stem = [resnet.conv1, resnet.bn1]
        elif recipe.new_bands:
            stem = [_NewBandStem(resnet.conv1, resnet.bn1, recipe.new_bands)]
        else:
            stem = [_fused(resnet.conv1, resnet.bn1)]
        # Pooling first gives the same result as torchvision's order, on a quarter of the values.
        self.stem = nn.Sequential(*stem, resnet.maxpool, nn.ReLU())
        self.preprocess, self.head, self.save_memory = network.preprocess, resnet.fc, save_memory
        self.blocks = nn.ModuleList()
        for stage, block in network.blocks():
            frozen = stage <= recipe.freeze
            if is_silent(block) and (frozen or not awake) and block.downsample is None:
                continue
            if frozen:
                self.blocks.append(_frozen(block))
            elif is_silent(block) and not awake:
                self.blocks.append(nn.Sequential(block.downsample, nn.ReLU()))
            else:
                self.blocks.append(block)

    def forward(self, chips: Tensor) -> Tensor:
        x = self.stem(self.preprocess(chips))
        for block in self.blocks:
            x = _recomputed(block, x) if self.save_memory and self.training else block(x)
        # In float32: half precision would tie the logits of different chips.
        with torch.autocast(x.device.type, enabled=False):
            return self.head(x.float().mean((2, 3)))[:, 0]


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


def _fused(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Module:
    fused = fuse_conv_bn_eval(copy.deepcopy(convolution).eval(), copy.deepcopy(norm).eval())
    return fused.requires_grad_(False)


def _frozen(block: BasicBlock) -> BasicBlock:
    frozen = copy.deepcopy(block)
    frozen.conv1, frozen.bn1 = _fused(block.conv1, block.bn1), nn.Identity()
    frozen.conv2, frozen.bn2 = _fused(block.conv2, block.bn2), nn.Identity()
    if block.downsample is not None:
        frozen.downsample = _fused(*block.downsample)
    return frozen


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
