"""torchvision's ResNet34 with one logit, and the preprocessing that belongs to it."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, ResNet, resnet34

from sentinel_cls.imagery.pixels import NODATA, SHIFT, STEPS
from sentinel_cls.model.spec import ModelSpec

STAGES = ("layer1", "layer2", "layer3", "layer4")


class Preprocess(nn.Module):
    """Reflectance or its codes -> network input, for training, prediction and the ONNX graph."""

    gain: Tensor
    bias: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (spec.mean, spec.std))
        self.register_buffer("gain", 1 / (std * STEPS), persistent=False)
        self.register_buffer("bias", -mean / std, persistent=False)
        self.shrink = max(1, spec.chip_size // spec.input_size)
        self.size = None if spec.chip_size == spec.input_size else (spec.input_size,) * 2

    def forward(self, chips: Tensor) -> Tensor:
        x = self._from_codes(chips) if chips.dtype == torch.int16 else self._from_reflectance(chips)
        if self.shrink > 1:
            x = functional.avg_pool2d(x, self.shrink)
        if not torch.compiler.is_exporting():
            x = x.contiguous(memory_format=torch.channels_last)
        return functional.interpolate(x, self.size, mode="bilinear") if self.size else x

    def _from_reflectance(self, reflectance: Tensor) -> Tensor:
        # Rounded as in the cache, so that a chip gets one answer whichever way it arrives.
        x = torch.round(reflectance * STEPS) * self.gain + self.bias
        return torch.where(x.isnan(), 0.0, x)  # nodata becomes the band's mean

    def _from_codes(self, codes: Tensor) -> Tensor:
        """The same, in place and in three passes: on large chips, memory traffic is the cost."""
        # A whole row of each, so that the arithmetic is vectorised however few the bands.
        gain, bias = (
            values.expand(-1, -1, 1, codes.shape[3]).contiguous(memory_format=torch.channels_last)
            for values in (self.gain, self.bias + SHIFT * self.gain)
        )
        x = functional.threshold(codes.float(), NODATA, torch.nan, inplace=True)
        return torch.addcmul(bias, x, gain, out=x).nan_to_num_()


class Network(nn.Module):
    """(chips, bands, size, size) of reflectance or its codes -> one uncalibrated logit each."""

    def __init__(self, spec: ModelSpec, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.preprocess = Preprocess(spec)
        self.resnet = _resnet_for(state)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, chips: Tensor) -> Tensor:
        return self.resnet(self.preprocess(chips))[:, 0]

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def blocks(self) -> Iterator[tuple[int, BasicBlock]]:
        """Each residual block, with the number of its stage from 1."""
        for number, name in enumerate(STAGES, 1):
            for block in getattr(self.resnet, name):
                yield number, block


def is_silent(block: BasicBlock) -> bool:
    """Whether the block's residual branch adds nothing, which leaves just its shortcut."""
    return not (block.bn2.weight.any() or block.bn2.bias.any())


def _resnet_for(state: Mapping[str, Tensor]) -> ResNet:
    """The ResNet34 cut down to the blocks and widths in `state`, which is how pruning is stored."""
    with torch.device("meta"):
        resnet = resnet34()
        for stage in STAGES:
            blocks = enumerate(getattr(resnet, stage))
            kept = [block for i, block in blocks if f"{stage}.{i}.conv1.weight" in state]
            setattr(resnet, stage, nn.Sequential(*kept))
        for name, old in list(resnet.named_modules()):
            if isinstance(old, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
                resnet.set_submodule(name, _resized(old, state[f"{name}.weight"].shape))
    resnet.load_state_dict(state, assign=True)
    return resnet


def _resized(old: nn.Module, shape: torch.Size) -> nn.Module:
    if isinstance(old, nn.Conv2d):
        return nn.Conv2d(shape[1], shape[0], shape[2], old.stride[0], shape[2] // 2, bias=False)
    return nn.Linear(shape[1], shape[0]) if isinstance(old, nn.Linear) else nn.BatchNorm2d(shape[0])
