"""A pruned network learns to answer as the original did, through the one training loop."""

import math

from sentinel_cls.config.sections import Config, TrainConfig
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.dataset.objects import split_scenes
from sentinel_cls.model.model import Model
from sentinel_cls.model.network import Network
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.devices import set_up
from sentinel_cls.training.detection import trainer_for
from sentinel_cls.training.recipe import Recipe, default_batch_size

_STEPS_WANTED = 750
_DETECTOR_STEPS = 250  # in an epoch, at most


def distil(pruned: Network, original: Model, cache: Cache, config: Config) -> None:
    """The teacher is the mean of the original's networks. Its spectral model is kept as it is."""
    # Its own recipe: the first training's learning rate and schedule may not suit this one.
    kept = {"seed", "device", "precision", "deterministic", "balance", "stream", "workers"}
    settings, chips = (
        TrainConfig(**config.train.model_dump(include=kept)),
        len(cache.indices("train")),
    )
    batch_size = min(default_batch_size(chips), chips)
    epochs = min(max(round(_STEPS_WANTED / math.ceil(chips / batch_size)), 2), 16)
    widths = {n.backbone.stem_layer[0].out_channels for n in (pruned, original.networks[0])}
    frozen = len(widths) == 1 and any(stage > 1 for stage, _ in pruned.backbone.blocks())
    recipe = Recipe(
        epochs=config.export.epochs or epochs,
        lr=3e-3,
        batch_size=batch_size,
        freeze=int(frozen),
        train_stem=not frozen,
        enable_epoch=0,
    )

    if pruned.spec.detector:
        objects = sum(int((s.split_at(s.middles) == "train").sum()) for s in split_scenes(cache))
        steps = min(max(2 * objects, 20), _DETECTOR_STEPS)
        changes = {"epochs": config.export.epochs or 2, "batch_size": 16, "steps_per_epoch": steps}
        recipe = recipe.model_copy(update=changes)

    def report(metrics: dict[str, float], epoch: int, epochs: int) -> None:
        quality = metrics["val_average_precision"]
        log.info(f"Distillation {epoch}/{epochs}: validation AP {quality:.3f}")

    with set_up(settings.device, settings.precision, settings.deterministic) as hardware:
        whole = Model(original.networks, views=original.views).frozen().to(hardware.device)
        teacher = whole.aligned_maps if pruned.spec.detector else whole
        trainer_for(pruned.spec)(
            pruned, cache, pruned.spec, settings, recipe, hardware, teacher=teacher
        ).fit(report)
    pruned.cpu()
    original.cpu()
