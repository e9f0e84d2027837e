"""A pruned network learns to answer as the original did, through the one training loop."""

import math

from sentinel_cls.config.sections import Config, TrainConfig
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.model.network import Network
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.devices import set_up
from sentinel_cls.training.loop import Trainer
from sentinel_cls.training.recipe import Recipe, default_batch_size
from sentinel_cls.training.step import TrainingModel

_STEPS_WANTED = 750


def distil(
    pruned: Network, original: Network, spec: ModelSpec, cache: Cache, config: Config
) -> None:
    # Its own recipe: the first training's learning rate and schedule may not suit this one.
    kept = {"seed", "device", "precision", "deterministic", "balance", "stream", "workers"}
    settings = TrainConfig(**config.train.model_dump(include=kept))
    hardware = set_up(settings.device, settings.precision, settings.deterministic)
    chips = len(cache.indices("train"))
    batch_size = min(default_batch_size(chips), chips)
    epochs = config.export.epochs or min(
        max(round(_STEPS_WANTED / math.ceil(chips / batch_size)), 2), 16
    )
    untouched = len({n.backbone.stem_layer[0].out_channels for n in (pruned, original)}) == 1
    recipe = Recipe(
        epochs=epochs,
        lr=3e-3,
        batch_size=batch_size,
        freeze=int(untouched and any(stage > 1 for stage, _ in pruned.backbone.blocks())),
        train_stem=not untouched,
        new_bands=(),
        enable_epoch=0,
    )
    all_frozen = recipe.model_copy(update={"freeze": 4, "train_stem": False})
    teacher = TrainingModel(original.to(hardware.device), all_frozen, all_blocks=False).eval()

    def report(metrics: dict[str, float], epoch: int, epochs: int) -> None:
        log.info(
            f"Distillation {epoch}/{epochs}: validation AP {metrics['val_average_precision']:.3f}"
        )

    Trainer(pruned, cache, spec, settings, recipe, hardware, teacher=teacher).fit(report)
    pruned.cpu()
    original.cpu()
