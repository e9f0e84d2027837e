"""From a config and a cache to a network and a recipe."""

import copy

import numpy as np
import torch
from torch import Tensor

from sentinel_cls.bands import spectral
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import ConfigError
from sentinel_cls.model import weights
from sentinel_cls.model.backbone import State, with_bands, with_head, zero_last_stage
from sentinel_cls.model.network import Network
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.runtime.devices import Hardware
from sentinel_cls.training import recipe
from sentinel_cls.training.recipe import Recipe
from sentinel_cls.training.step import TrainingModel

# Cirrus hardly varies on clear days, and standardising it would make its noise a feature.
_SMALLEST_STD = 0.01
# Gradients, workspaces and fragmentation come on top of the activations that are kept.
_HEADROOM = 3


def prepare(
    config: Config, cache: Cache, hardware: Hardware, processes: int
) -> tuple[ModelSpec, State, Recipe]:
    torch.manual_seed(config.train.seed)
    pretrained = weights.load_weights(config.model.weights)
    spec = _describe(config, cache, hardware, pretrained.name)
    state = with_head(
        with_bands(pretrained.state, pretrained.bands, spec.bands), config.model.stages
    )
    settings, chips = config.train, len(cache.indices("train"))
    if pretrained.from_photos and spec.chip_size < recipe.SMALL_CHIP and settings.freeze != 4:
        state = zero_last_stage(state)
    if (settings.freeze or 0) > config.model.stages:
        raise ConfigError(f"train.freeze cannot be more than model.stages, {config.model.stages}.")

    def with_batch(size: int) -> Recipe:
        return recipe.make_recipe(
            settings,
            chips=chips,
            batch_size=size,
            stages=config.model.stages,
            device_type=hardware.device.type,
            pretrained=pretrained.name != weights.RANDOM,
            stem_fits=pretrained.from_photos and set(pretrained.bands) <= set(spec.bands),
            new_bands=tuple(i for i, band in enumerate(spec.bands) if band not in pretrained.bands),
        )

    passes = processes * settings.accumulate
    if settings.batch_size != "max":
        size = settings.batch_size or max(recipe.default_batch_size(chips), 2 * passes)
        return spec, state, with_batch(size)
    network, save_memory = Network(spec, state), settings.checkpoint_activations
    fitting = passes * chips_that_fit(network, spec, with_batch(2), hardware, save_memory)
    # However much fits, an epoch needs a few steps to learn anything.
    return spec, state, with_batch(min(fitting, max(chips // 8, 2 * passes)))


def _describe(config: Config, cache: Cache, hardware: Hardware, weights_name: str) -> ModelSpec:
    manifest, rows = cache.manifest, cache.indices("train")
    bands = spectral(config.model.bands or manifest.bands)
    mean, std = cache.statistics(bands)
    count, chip_means, _ = cache.moments[rows][:, cache.band_indices(bands)].transpose(2, 0, 1)
    chip_means = np.where(count > 0, chip_means, mean)
    corners = cache.footprints[rows].reshape(-1, 2)
    corners = corners[~np.isnan(corners[:, 0])]
    return ModelSpec(
        bands=bands,
        chip_size=manifest.size,
        input_size=config.model.input_size
        or recipe.input_size(manifest.size, hardware.device.type),
        source_size=manifest.source_size,
        chip_metres=manifest.chip_metres,
        mean=mean.tolist(),
        std=np.maximum(std, _SMALLEST_STD).tolist(),
        darkest=chip_means.min(0).tolist(),
        brightest=chip_means.max(0).tolist(),
        defaults=manifest.defaults,
        positive=manifest.positive,
        name=manifest.settings.get("data.name"),
        fetch=manifest.fetch,
        weights=weights_name,
        fingerprint=manifest.fingerprint,
        extent=(*corners.min(0), *corners.max(0)) if len(corners) else None,
    )


def chips_that_fit(
    network: Network, spec: ModelSpec, recipe: Recipe, hardware: Hardware, save_memory: bool
) -> int:
    """A power of two, for one pass of one process.

    Measured on a small batch, not found by trial: a CPU answers too much by killing the process.
    """
    model = TrainingModel(copy.deepcopy(network).to(hardware.device), recipe, True, save_memory)

    def kept_bytes(chips: int) -> int:
        kept: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            kept[tensor.data_ptr()] = tensor.nbytes
            return tensor

        shape = chips, len(spec.bands), spec.chip_size, spec.chip_size
        with torch.autograd.graph.saved_tensors_hooks(note, lambda t: t), hardware.autocast():
            model.train()(torch.zeros(shape, device=hardware.device))
        return sum(kept.values())

    # Held at once even where the stem is frozen: the chips as read and as rotated, their floats,
    # the resized input, and the stem's output.
    bands, cached, resized = len(spec.bands), spec.chip_size**2, spec.input_size**2
    passing = (2 + 2 + 4) * bands * cached + 4 * (bands + 16) * resized
    per_chip = _HEADROOM * max(0, kept_bytes(4) - kept_bytes(2)) // 2 + passing
    weights = 5 * sum(parameter.nbytes for parameter in network.parameters())
    room = 0.7 * hardware.free_memory() - weights  # a quarter may go to the chips themselves
    return 2 ** max(1, int(max(room, 0) / per_chip).bit_length() - 1)
