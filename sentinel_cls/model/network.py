"""A backbone with one logit, and the preprocessing that belongs to it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sentinel_cls.imagery.pixels import NODATA, SHIFT, STEPS
from sentinel_cls.model.backbone import Backbone, State
from sentinel_cls.model.spec import ModelSpec


class Preprocess(nn.Module):
    """Reflectance, float or quantised -> network input, in training, prediction and ONNX."""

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
        x = (
            self._from_quantised(chips)
            if chips.dtype == torch.int16
            else self._from_reflectance(chips)
        )
        if self.shrink > 1:
            x = functional.avg_pool2d(x, self.shrink)
        if not torch.compiler.is_exporting():
            x = x.contiguous(memory_format=torch.channels_last)
        return functional.interpolate(x, self.size, mode="bilinear") if self.size else x

    def _from_reflectance(self, reflectance: Tensor) -> Tensor:
        # Rounded as in the cache, so that a chip gets one answer whichever way it arrives.
        x = torch.round(reflectance * STEPS) * self.gain + self.bias
        return torch.where(x.isnan(), 0.0, x)  # nodata becomes the band's mean

    def _from_quantised(self, quantised: Tensor) -> Tensor:
        """The same, in place and in three passes: on large chips, memory traffic is the cost."""
        # A whole row of each, so that it is vectorised however few the bands.
        gain, bias = (
            values.expand(-1, -1, 1, quantised.shape[3]).contiguous(
                memory_format=torch.channels_last
            )
            for values in (self.gain, self.bias + SHIFT * self.gain)
        )
        x = functional.threshold(quantised.float(), NODATA, torch.nan, inplace=True)
        return torch.addcmul(bias, x, gain, out=x).nan_to_num_()


class Network(nn.Module):
    """(chips, bands, size, size) of reflectance, float or quantised -> uncalibrated logits."""

    def __init__(self, spec: ModelSpec, state: State) -> None:
        super().__init__()
        self.preprocess = Preprocess(spec)
        self.backbone = Backbone(state)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, chips: Tensor) -> Tensor:
        return self.backbone(self.preprocess(chips))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())
