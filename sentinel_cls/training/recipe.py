"""How to train: the user's settings, with the gaps filled from the data and the device."""

import math

from pydantic import BaseModel

from sentinel_cls.config.sections import TrainConfig
from sentinel_cls.runtime.files import stored_as

# Chips are enlarged up to here. ImageNet's filters expect objects of many pixels, and the
# network shrinks its input 32 times.
SMALL_CHIP = 128
_LARGEST_ON_CPU = 192
_STEPS_WANTED = 300


class Recipe(BaseModel, frozen=True, **stored_as(enable_epoch="wake_epoch")):
    """The settings of `train` that have no fixed default, and what follows from them."""

    epochs: int
    lr: float
    batch_size: int
    freeze: int
    train_stem: bool
    # Where the stem is frozen, the filters of these bands still learn: it never saw them.
    new_bands: tuple[int, ...]
    # Zero-initialised blocks are skipped, at no loss, until this epoch (from 0).
    enable_epoch: int


def input_size(chip_size: int, device_type: str) -> int:
    if chip_size < SMALL_CHIP:
        return min(max(64, 32 * math.ceil(1.5 * chip_size / 32)), SMALL_CHIP)
    return min(chip_size, _LARGEST_ON_CPU) if device_type == "cpu" else chip_size


def default_batch_size(chips: int) -> int:
    """A small set needs its few chips cut into many steps."""
    return 16 if chips <= 3_000 else 32 if chips <= 10_000 else 64 if chips <= 30_000 else 128


def make_recipe(
    settings: TrainConfig,
    *,
    chips: int,
    batch_size: int,
    stages: int,
    device_type: str,
    pretrained: bool,
    stem_fits: bool,
    new_bands: tuple[int, ...],
) -> Recipe:
    batch_size = min(batch_size, chips)
    steps = math.ceil(chips / batch_size)
    on_cpu = device_type == "cpu"
    epochs = min(max(round(_STEPS_WANTED / steps), 3 if on_cpu else 8), 12)
    epochs = settings.epochs or epochs * (1 if pretrained else 4)
    freeze = settings.freeze
    if freeze is None:
        # The first stage sees edges and textures, and retraining it costs time and accuracy.
        freeze = min(1, stages - 1) if pretrained else 0
    return Recipe(
        epochs=epochs,
        lr=settings.lr or (3e-3 if settings.optimizer == "adamw" else 3e-2),
        batch_size=batch_size,
        freeze=freeze,
        train_stem=freeze == 0 or not stem_fits,
        new_bands=new_bands,
        enable_epoch=min(epochs - epochs // 3, math.ceil(2 * _STEPS_WANTED / steps))
        if pretrained
        else 0,
    )
