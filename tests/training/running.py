"""Running a trainer a little or to the end, and seeing what changed."""

from itertools import islice

import torch


def after(trainer, steps=3):
    list(islice(trainer.steps(), steps))
    return {key: value.clone() for key, value in trainer.network.tensors().items()}


def fit(trainer):
    history = []
    trainer.fit(lambda metrics, *_: history.append(metrics))
    return history


def moved(before, now, prefix):
    return any(not torch.equal(before[key], now[key]) for key in now if key.startswith(prefix))
