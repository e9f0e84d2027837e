"""The optimiser and the learning rate's course."""

import math

import torch
from torch import nn

from sentinel_cls.config import TrainConfig
from sentinel_cls.model.network import Network
from sentinel_cls.train.recipe import Recipe

_HEAD_FACTOR = 3.0  # the head starts from zero, and has the furthest to go
# Neighbouring bands and pixels move together, so a full step would drown the pretrained filters.
_NEW_BAND_FACTOR = 0.1
_WARM_UP = 0.25


def make_optimizer(
    network: Network, settings: TrainConfig, recipe: Recipe
) -> torch.optim.Optimizer:
    """Over all parameters. Those that are frozen get no gradient, and cost nothing."""
    decay = settings.weight_decay / (100 if settings.optimizer == "sgd" else 1)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.resnet.named_parameters():
        factor = _HEAD_FACTOR if name.startswith("fc.") else 1.0
        if name == "conv1.weight" and not recipe.train_stem:
            factor = _NEW_BAND_FACTOR
        groups.setdefault((factor, decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    listed = [{"params": ps, "factor": f, "weight_decay": d} for (f, d), ps in groups.items()]
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(listed, momentum=0.9, nesterov=True, fused=True)
        # Fused SGD makes its buffers only in the first step, and some blocks join later.
        for parameter in network.resnet.parameters():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    # Short memories, for runs of a few hundred steps.
    return torch.optim.AdamW(listed, betas=(0.8, 0.99), fused=True)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]


def rate_factor(schedule: str, step: int, steps: int, plateaus: int) -> float:
    """The share of the peak rate at a step. It keeps no state, so there is none to resume."""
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
