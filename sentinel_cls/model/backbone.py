"""All that knows how a ResNet is laid out. Its tensors have torchvision's names.

The shape follows from the tensors, which is how a pruned or shortened network is stored.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from sentinel_cls.bands import CIRRUS, ESA

State = dict[str, Tensor]

# A new backbone is named here: its blocks in each stage, and its convolutions in each block.
ARCHITECTURES = {
    "resnet18": ((2, 2, 2, 2), 2),
    "resnet34": ((3, 4, 6, 3), 2),
    "resnet50": ((3, 4, 6, 3), 3),
}
_STAGES = ("layer1", "layer2", "layer3", "layer4")
STEM_WEIGHT, _MAX = "conv1.weight", "fc_max.weight"


class Block(nn.Module):
    """A residual block: convolutions with BatchNorm, added to a shortcut."""

    def __init__(self, state: State, stride: int) -> None:
        super().__init__()
        self.depth = sum(key.startswith("conv") for key in state)
        for n in range(1, self.depth + 1):
            strided = n == self.depth - 1
            self.set_layer(n - 1, *_layer(state[f"conv{n}.weight"], stride if strided else 1))
        shortcut = state.get("downsample.0.weight")
        self.downsample = None if shortcut is None else nn.Sequential(*_layer(shortcut, stride))

    def forward(self, x: Tensor) -> Tensor:
        *inner, (convolution, norm) = self.layers()
        y = x
        for inner_convolution, inner_norm in inner:
            y = inner_norm(inner_convolution(y)).relu_()
        return norm(convolution(y)).add_(self.downsample(x) if self.downsample else x).relu_()

    def layers(self) -> list[tuple[Any, Any]]:
        """Each convolution of the residual branch, with its BatchNorm."""
        numbers = range(1, self.depth + 1)
        return [(getattr(self, f"conv{n}"), getattr(self, f"bn{n}")) for n in numbers]

    def set_layer(self, index: int, convolution: nn.Module, norm: nn.Module) -> None:
        setattr(self, f"conv{index + 1}", convolution)
        setattr(self, f"bn{index + 1}", norm)

    @property
    def is_zero_initialised(self) -> bool:
        """Whether the residual branch adds nothing, which leaves just the shortcut."""
        norm = self.layers()[-1][1]
        return not (norm.weight.any() or norm.bias.any())

    def shortcut(self) -> nn.Module:
        """What the block computes while it is zero-initialised."""
        return nn.Sequential(self.downsample, nn.ReLU()) if self.downsample else nn.Identity()

    def frozen(self) -> nn.Module:
        """A faster copy that does not learn."""
        block = copy.deepcopy(self)
        for index, layer in enumerate(self.layers()):
            block.set_layer(index, fused(*layer), nn.Identity())
        if self.downsample:
            block.downsample = nn.Sequential(fused(*self.downsample))
        return block.shortcut() if self.is_zero_initialised else block


class Backbone(nn.Module):
    """Network input (chips, bands, size, size) -> one uncalibrated logit for each chip."""

    def __init__(self, state: State) -> None:
        super().__init__()
        with torch.device("meta"):
            self.conv1, self.bn1 = _layer(state[STEM_WEIGHT], stride=2)
            for stage, count in zip(_STAGES, _block_counts(state), strict=True):
                strides = (2 if stage != _STAGES[0] and i == 0 else 1 for i in range(count))
                blocks = (
                    Block(under_prefix(state, f"{stage}.{i}."), s) for i, s in enumerate(strides)
                )
                setattr(self, stage, nn.Sequential(*blocks))
            width = stage_width(state, stage_count(state))
            self.fc: Any = (
                nn.Linear(width, 1) if "fc.weight" in state else None
            )  # a detector has none
            self.fc_max = nn.Linear(width, 1, False) if _MAX in state else None
        self.load_state_dict(state, assign=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem()(x)
        for _, block in self.blocks():
            x = block(x)
        return self.head(x)

    @property
    def stem_layer(self) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
        return self.conv1, self.bn1

    @property
    def head_layers(self) -> list[nn.Linear]:
        return [layer for layer in (self.fc, self.fc_max) if layer]

    def stem(self, *layer: nn.Module) -> nn.Module:
        """All before the first block, with `layer` in place of its convolution and BatchNorm."""
        # Pooling first gives the same result as torchvision's order, on a quarter of the values.
        return nn.Sequential(*(layer or self.stem_layer), nn.MaxPool2d(3, 2, 1), nn.ReLU())

    def blocks(self) -> Iterator[tuple[int, Block]]:
        """Each residual block, with the number of its stage from 1."""
        for number, name in enumerate(_STAGES, 1):
            for block in getattr(self, name):
                yield number, block

    def head(self, features: Tensor) -> Tensor:
        # In float32: half precision would tie the logits of different chips.
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            logits = self.fc(features.mean((2, 3)))
            if self.fc_max:  # a mean would drown an object that fills one cell of many
                logits = logits + self.fc_max(features.amax((2, 3)))
            return logits[:, 0]

    def optional_blocks(self) -> list[Block]:
        """Those that can be removed: a stage's first block changes the size and the width."""
        return [block for name in _STAGES for block in getattr(self, name)[1:]]

    def remove_blocks(self, gone: Collection[Block]) -> None:
        for name in _STAGES:
            setattr(self, name, nn.Sequential(*(b for b in getattr(self, name) if b not in gone)))


def fused(convolution: Any, norm: Any) -> nn.Module:
    """One convolution that does the work of both, and does not learn."""
    pair = copy.deepcopy(convolution).eval(), copy.deepcopy(norm).eval()
    return fuse_conv_bn_eval(*pair).requires_grad_(False)


def _layer(weight: Tensor, stride: int) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    outputs, inputs, side, _ = weight.shape
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)


def under_prefix(state: Mapping[str, Tensor], prefix: str) -> State:
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}


def _block_counts(state: State) -> tuple[int, ...]:
    return tuple(sum(f"{stage}.{i}.conv1.weight" in state for i in range(99)) for stage in _STAGES)


def find_in_checkpoint(tensors: Mapping[str, Tensor], is_ours: bool = False) -> tuple[State, str]:
    """The ResNet among a checkpoint's tensors, without its head, and its architecture.

    Raises ValueError if it is none of ARCHITECTURES. One that `is_ours` may be shortened.
    """
    prefix = min((k for k in tensors if k.endswith(STEM_WEIGHT)), key=len).removesuffix(STEM_WEIGHT)
    found = under_prefix(tensors, prefix).items()
    state = {k: t.float() for k, t in found if k.startswith(("conv1.", "bn1.", *_STAGES))}
    for key in [key for key in state if key.endswith("running_mean")]:
        state[key.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
    layout = _block_counts(state), sum(key.startswith("layer1.0.conv") for key in state)
    try:
        example = torch.zeros(1, state[STEM_WEIGHT].shape[1], 1, 1)
        Backbone(with_head(state)).eval()(example)
        known = ARCHITECTURES.items()
        if is_ours:
            return state, next(n for n, (c, d) in known if (c[0], d) == (layout[0][0], layout[1]))
        return state, next(name for name, whole in known if whole == layout)
    except (KeyError, RuntimeError, StopIteration) as error:
        raise ValueError(f"it is none of {', '.join(ARCHITECTURES)}") from error


def random_state(architecture: str) -> State:
    from torchvision.models import get_model

    state = get_model(architecture, zero_init_residual=True).state_dict()
    return {key: tensor for key, tensor in state.items() if not key.startswith("fc.")}


def grown(state: State, architecture: str) -> State:
    """With the blocks that it lacks added as identities, so that its output is the same."""
    counts, depth = ARCHITECTURES[architecture]
    state = dict(state)
    for stage, have, want in zip(_STAGES, _block_counts(state), counts, strict=True):
        for index in range(have, want if have else 0):
            # The neighbour's filters give an added block a head start once it is enabled.
            for key, tensor in under_prefix(state, f"{stage}.{have - 1}.").items():
                is_last = key in (f"bn{depth}.weight", f"bn{depth}.bias")
                state[f"{stage}.{index}.{key}"] = tensor * 0 if is_last else tensor.clone()
    return state


def shortened(state: State, stages: int, last_blocks: int | None = None) -> State:
    """The first `stages`, the last of them with at most `last_blocks`."""
    gone = [f"{_STAGES[stages - 1]}.{index}." for index in range(last_blocks or 99, 99)]
    return {key: t for key, t in state.items() if not key.startswith((*_STAGES[stages:], *gone))}


def stage_count(state: State) -> int:
    return sum(count > 0 for count in _block_counts(state))


def stage_width(state: State, stage: int) -> int:
    """The channels that leave a stage, counted from 1."""
    block = under_prefix(state, f"{_STAGES[stage - 1]}.0.")
    return len(block[max(key for key in block if key.startswith("conv"))])


def with_head(state: State) -> State:
    """With a head on average and maximum pooling, which says nothing yet."""
    width = stage_width(state, stage_count(state))
    head = {"fc.weight": (1, width), "fc.bias": (1,), _MAX: (1, width)}
    return state | {key: torch.zeros(shape) for key, shape in head.items()}


def with_bands(state: State, trained_on: Sequence[str], bands: Sequence[str]) -> State:
    """Each band gets the stem's filters of its name, and those of a new band start at zero.

    Filters whose band is absent go to a stand-in, so that the layers above see what they expect.
    """
    filters = state[STEM_WEIGHT]
    stem = filters.new_zeros(len(filters), len(bands), *filters.shape[2:])
    unused = [band for band in bands if band not in trained_on]
    for place, band in enumerate(trained_on):
        if band not in bands:
            if band == CIRRUS:
                continue
            wavelength = ESA.index(band)
            band = min(unused or bands, key=lambda other: abs(ESA.index(other) - wavelength))
            unused = [other for other in unused if other != band]
        stem[:, bands.index(band)] += filters[:, place]
    return state | {STEM_WEIGHT: stem}
