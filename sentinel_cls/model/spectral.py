"""A second opinion beside the network: kernel regression on each chip's band statistics.

With a few hundred chips and a faint spectral signal, it sees what a network cannot learn yet.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from sentinel_cls.model.backbone import State
from sentinel_cls.model.indices import difference_pairs
from sentinel_cls.model.network import log_reflectance

_MOST_SIDE = 32  # pixels: statistics need no more
_CENTRES = 400  # training chips kept as the kernel's centres, which bounds the model's size
_GAMMA, _RIDGE = 0.1, 0.3  # for standardised features
_CLIP = 4.0  # standard deviations: one cloud must not make a chip unlike all others


class BandStatistics(nn.Module):
    """Reflectance (chips, bands, size, size) -> (chips, features): the mean, spread and extremes
    of each band and normalised difference, and the correlations between log bands."""

    first: Tensor
    second: Tensor
    upper: Tensor

    def __init__(self, bands: Sequence[str]) -> None:
        super().__init__()
        pairs = torch.tensor(difference_pairs(bands), dtype=torch.long).view(-1, 2)
        rows, columns = torch.triu_indices(len(bands), len(bands), 1)
        self.register_buffer("first", pairs[:, 0], persistent=False)
        self.register_buffer("second", pairs[:, 1], persistent=False)
        self.register_buffer("upper", rows * len(bands) + columns, persistent=False)

    def forward(self, reflectance: Tensor) -> Tensor:
        if (step := reflectance.shape[-1] // _MOST_SIDE) > 1:
            reflectance = functional.avg_pool2d(reflectance, step)
        x = reflectance.flatten(2).contiguous()
        a, b = x.index_select(1, self.first), x.index_select(1, self.second)
        layers = torch.cat([x, (a - b) / ((a + b).abs() + 1e-4)], 1)
        mean = layers.mean(2, keepdim=True)
        spread = (layers - mean).square().mean(2).sqrt()
        logs = log_reflectance(x)
        logs = logs - logs.mean(2, keepdim=True)
        logs = logs * (logs.square().sum(2, keepdim=True) + 1e-5 * x.shape[2]).rsqrt()
        correlations = (logs @ logs.transpose(1, 2)).flatten(1).index_select(1, self.upper)
        return torch.cat([mean[..., 0], spread, layers.amin(2), layers.amax(2), correlations], 1)


class SpectralModel(nn.Module):
    """Reflectance (chips, bands, size, size), with no NaN -> a score to add to the logit."""

    mean: Tensor
    std: Tensor
    centres: Tensor
    weights: Tensor

    def __init__(self, bands: Sequence[str], state: State) -> None:
        super().__init__()
        self.statistics = BandStatistics(bands)
        for name in ("mean", "std", "centres", "weights"):
            self.register_buffer(name, state[name])

    @classmethod
    def fit(cls, bands: Sequence[str], features: Tensor, labels: Tensor) -> Self:
        """For `BandStatistics` (chips, features) in random order, and their labels."""
        mean, std = features.mean(0), features.std(0) + 1e-6
        scaled = ((features - mean) / std).clamp(-_CLIP, _CLIP).double()
        centres = scaled[:_CENTRES]
        kernel, targets = _kernel(scaled, centres), labels.double() - labels.double().mean()
        normal = kernel.T @ kernel + _RIDGE * _kernel(centres, centres)
        weights = torch.linalg.solve(normal + 1e-4 * torch.eye(len(centres)), kernel.T @ targets)
        state = {"mean": mean, "std": std, "centres": centres, "weights": weights}
        return cls(bands, {name: tensor.float() for name, tensor in state.items()})

    def forward(self, reflectance: Tensor) -> Tensor:
        with torch.autocast(reflectance.device.type, enabled=False):
            return self.score(self.statistics(reflectance))

    def score(self, features: Tensor) -> Tensor:
        scaled = ((features - self.mean) / self.std).clamp(-_CLIP, _CLIP)
        return _kernel(scaled, self.centres) @ self.weights


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    distances = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
    return (-_GAMMA / a.shape[1] * distances).exp()
