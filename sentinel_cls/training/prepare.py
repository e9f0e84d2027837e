"""From a config and a cache to a network and a recipe."""

import copy
import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sentinel_cls.bands import CIRRUS, spectral
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import ConfigError
from sentinel_cls.imagery import pixels
from sentinel_cls.model import weights
from sentinel_cls.model.backbone import (
    State,
    shortened,
    stage_count,
    with_bands,
    with_head,
)
from sentinel_cls.model.network import Network, with_branch
from sentinel_cls.model.spec import ModelSpec, Stem
from sentinel_cls.runtime.devices import Hardware
from sentinel_cls.training import recipe
from sentinel_cls.training.model import TrainingModel
from sentinel_cls.training.recipe import Recipe

# Cirrus hardly varies on clear days, and standardising it would make its noise a feature.
_SMALLEST_STD = 0.01
# Gradients, workspaces and fragmentation come on top of the activations that are kept.
_HEADROOM = 3
_WHITENING_CHIPS = 500


def prepare(
    config: Config, cache: Cache, hardware: Hardware, processes: int
) -> tuple[ModelSpec, State, Recipe]:
    torch.default_generator.manual_seed(config.train.seed)
    settings, device_type = config.train, hardware.device.type
    pretrained = weights.load_weights(config.model)
    spec = _describe(config, cache, hardware, pretrained.name)
    is_random = pretrained.name == weights.RANDOM
    stages, blocks = recipe.depth(spec.chip_size, not is_random)
    if config.model.stages or (settings.freeze or 0) > stages:
        stages, blocks = config.model.stages or 4, None
    stages = min(stages, stage_count(pretrained.state))
    # The first stage sees edges and textures, and retraining it costs time and accuracy.
    freeze = (
        (0 if is_random else min(1, stages - 1)) if settings.freeze is None else settings.freeze
    )
    if freeze > stages:
        raise ConfigError(f"train.freeze cannot be more than model.stages, {stages}.")
    # Cirrus is all but zero, which is what a missing band counts as.
    train_stem = is_random or not freeze or not set(pretrained.bands) <= {*spec.bands, CIRRUS}
    spec, state = _fit_to_bands(spec, cache, pretrained, None if train_stem else freeze)
    state = with_head(shortened(state, stages, blocks))
    chips, passes = len(cache.indices("train")), processes * settings.accumulate
    with_batch = partial(
        recipe.make_recipe,
        config,
        spec,
        chips=chips,
        freeze=freeze,
        train_stem=train_stem,
        device_type=device_type,
    )
    size = settings.batch_size or max(
        recipe.default_batch_size(chips, device_type, processes), 2 * passes
    )
    if size == "max":
        network, recompute = Network(spec, state), settings.checkpoint_activations
        fitting = chips_that_fit(network, spec, with_batch(batch_size=2), hardware, recompute)
        # However much fits, an epoch needs a few steps to learn anything.
        size = min(passes * fitting, max(chips // 8, 2 * passes))
    return spec, state, with_batch(batch_size=size)


def _fit_to_bands(
    spec: ModelSpec, cache: Cache, pretrained: weights.Pretrained, frozen: int | None
) -> tuple[ModelSpec, State]:
    """A stem that learns takes every band. One that is frozen, with this many stages, takes its
    own, and the others come in through a branch after those stages."""
    bands = tuple(b for b in spec.bands if b in pretrained.bands) if frozen else spec.bands
    state = with_bands(pretrained.state, pretrained.bands, bands)
    own = {band: pair for band, *pair in zip(spec.bands, spec.mean, spec.std, strict=True)}
    mean, std = zip(*((pretrained.scaling or {}).get(b, own[b]) for b in bands), strict=True)
    if bands != spec.bands or pretrained.scaling:
        spec = spec.model_copy(update={"stem": Stem(bands=bands, mean=mean, std=std)})
    if frozen and bands != spec.bands:
        rows = np.random.default_rng(0).permutation(cache.indices("train"))[:_WHITENING_CHIPS]
        step = math.ceil(spec.chip_size / 8)
        chips = cache.quantised[np.sort(rows), :, ::step, ::step][:, cache.band_indices(spec.bands)]
        values = np.moveaxis(pixels.dequantise(chips), 1, -1).reshape(-1, len(spec.bands))
        values = np.where(np.isnan(values), np.array(spec.mean, np.float32), values)
        state = with_branch(state, frozen, torch.from_numpy(values))
        spec = spec.model_copy(update={"branch_stage": frozen})
    return spec, state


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
