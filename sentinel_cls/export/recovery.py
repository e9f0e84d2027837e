"""A pruned network learns to answer as the original did, through the one training loop."""

import math

from sentinel_cls import console
from sentinel_cls.config import Config, TrainConfig
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.model.network import Network
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.train.batches import Batches
from sentinel_cls.train.hardware import set_up
from sentinel_cls.train.loop import Trainer
from sentinel_cls.train.recipe import Recipe, default_batch_size
from sentinel_cls.train.trainee import Trainee

_STEPS_WANTED = 750


def recover(
    pruned: Network, original: Network, spec: ModelSpec, cache: Cache, config: Config
) -> None:
    # Its own recipe: a rate or a schedule that suited the first training may not suit this one.
    kept = {"seed", "device", "precision", "deterministic", "balance", "stream", "workers"}
    settings = TrainConfig(**config.train.model_dump(include=kept))
    hardware, chips = set_up(settings), len(cache.indices("train"))
    batch_size = min(default_batch_size(chips), chips)
    epochs = config.export.epochs or min(
        max(round(_STEPS_WANTED / math.ceil(chips / batch_size)), 2), 16
    )
    untouched = pruned.resnet.conv1.out_channels == original.resnet.conv1.out_channels
    recipe = Recipe(
        epochs=epochs,
        lr=3e-3,
        batch_size=batch_size,
        freeze=int(untouched and len(pruned.resnet.layer2) > 0),
        train_stem=not untouched,
        new_bands=(),
        wake_epoch=0,
    )
    all_frozen = recipe.model_copy(update={"freeze": 4, "train_stem": False})
    teacher = Trainee(
        original.to(hardware.device), all_frozen, awake=False, save_memory=False
    ).eval()

    def report(metrics: dict[str, float], epoch: int) -> None:
        console.say(
            f"Recovery {epoch}/{epochs}: validation AP {metrics['val_average_precision']:.3f}"
        )

    batches = Batches(cache, spec, settings, hardware)
    Trainer(pruned, cache, batches, settings, recipe, hardware, teacher=teacher).fit(report)
    pruned.cpu()
    original.cpu()
