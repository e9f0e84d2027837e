"""From a config and a cache to a network and a recipe."""

import copy
import math
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sentinel_cls.bands import CIRRUS, spectral
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.dataset.objects import hold_objects, lengths, split_scenes
from sentinel_cls.errors import ConfigError, LabelError
from sentinel_cls.imagery import pixels
from sentinel_cls.model import weights
from sentinel_cls.model.backbone import (
    State,
    shortened,
    stage_count,
    with_bands,
    with_head,
)
from sentinel_cls.model.detector import with_decoder
from sentinel_cls.model.network import Network, log_reflectance, with_branch
from sentinel_cls.model.spec import DetectorSpec, ModelSpec, Stem
from sentinel_cls.runtime.devices import Hardware
from sentinel_cls.training import recipe
from sentinel_cls.training.model import TrainingModel
from sentinel_cls.training.recipe import Recipe
from sentinel_cls.workspace.workspace import with_fold

# Cirrus hardly varies on clear days, and standardising it would make its noise a feature.
_SMALLEST_STD = 0.01
# Gradients, workspaces and fragmentation come on top of the activations that are kept.
_HEADROOM = 3
_SAMPLED_CHIPS = 500
_DETECTORS, _MANY_OBJECTS = 3, 1000


def member_folds(config: Config, cache: Cache, is_trial: bool) -> list[Cache]:
    """The split of each network to train. A detector of few objects is an ensemble unasked: three
    short trainings find more than one long one, and every object helps to set the threshold."""
    if asked := config.train.ensemble:
        return [with_fold(cache, (k, asked)) for k in range(asked)] if asked > 1 else [cache]
    if not is_trial and 0 < len(_training_objects(config, cache)) < _MANY_OBJECTS:
        with suppress(LabelError):  # too few scenes or blocks to divide
            folds = [with_fold(cache, (k, _DETECTORS)) for k in range(_DETECTORS)]
            if all(len(_training_objects(config, fold)) for fold in folds):
                return folds
    return [cache]


def prepare(
    config: Config, cache: Cache, hardware: Hardware, processes: int, members: int = 1
) -> tuple[ModelSpec, State, Recipe]:
    torch.default_generator.manual_seed(config.train.seed)
    settings, device_type = config.train, hardware.device.type
    pretrained = weights.load_weights(config.model)
    spec = _describe(config, cache, hardware, pretrained.name)
    is_random = pretrained.name == weights.RANDOM
    objects = _training_objects(config, cache)
    stages, blocks = (2, 2) if len(objects) else recipe.depth(spec.chip_size, not is_random)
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
    chips, passes = len(cache.indices("train")), processes * settings.accumulate
    spec, state = _fit_to_bands(spec, pretrained, train_stem)
    state = shortened(state, stages, blocks)
    if len(objects):
        spec, state = _as_detector(
            config, spec, state, cache, float(np.median(objects)), bool(pretrained.scaling)
        )
        spec = spec.with_detector(views=math.ceil(4 / members))
        windows = (
            settings.batch_size if isinstance(settings.batch_size, int) else max(16, 4 * passes)
        )
        return (
            spec,
            state,
            recipe.detector_recipe(
                config,
                objects=len(objects),
                members=members,
                batch_size=windows,
                freeze=freeze,
                train_stem=train_stem,
                device_type=device_type,
            ),
        )
    if spec.stem and spec.stem.bands != spec.bands:  # the others come in after the frozen stages
        state = with_branch(state, freeze, _training_pixels(cache, spec))
        spec = spec.model_copy(update={"branch_stage": freeze})
    state = with_head(state)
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
    spec: ModelSpec, pretrained: weights.Pretrained, train_stem: bool
) -> tuple[ModelSpec, State]:
    """A stem that learns takes every band, and one that is frozen only its own."""
    bands = tuple(b for b in spec.bands if train_stem or b in pretrained.bands)
    own = {band: pair for band, *pair in zip(spec.bands, spec.mean, spec.std, strict=True)}
    mean, std = zip(*((pretrained.scaling or {}).get(b, own[b]) for b in bands), strict=True)
    if bands != spec.bands or pretrained.scaling:
        spec = spec.model_copy(update={"stem": Stem(bands=bands, mean=mean, std=std)})
    return spec, with_bands(pretrained.state, pretrained.bands, bands)


def _training_pixels(cache: Cache, spec: ModelSpec) -> Tensor:
    """A sample of reflectance (pixels, bands), with nodata filled."""
    rows = np.random.default_rng(0).permutation(cache.indices("train"))[:_SAMPLED_CHIPS]
    step = math.ceil(spec.chip_size / 8)
    chips = cache.quantised[np.sort(rows), :, ::step, ::step][:, cache.band_indices(spec.bands)]
    values = np.moveaxis(pixels.dequantise(chips), 1, -1).reshape(-1, len(spec.bands))
    return torch.from_numpy(np.where(np.isnan(values), np.array(spec.mean, np.float32), values))


def _training_objects(config: Config, cache: Cache) -> np.ndarray:
    """The length of each, in a chip's pixels. None at all, if the model is to judge chips."""
    wanted, none = config.model.detector, np.empty(0)
    scenes = split_scenes(cache) if wanted is not False else []
    # albumentations moves a chip's pixels, and would leave the objects' places behind.
    if not hold_objects(scenes) or config.train.augment:
        if wanted:
            raise ConfigError(
                "model.detector needs scenes with at least 10 sparse, compact objects as labels, "
                "and no train.augment. Leave it unset."
            )
        return none
    found = {
        split: np.concatenate(
            [
                lengths(s.objects[s.split_at(s.middles) == split])
                * cache.manifest.size
                / s.chip.mean()
                for s in scenes
            ]
        )
        for split in ("train", "val")
    }
    return found["train"] if len(found["val"]) else none


def _as_detector(
    config: Config, spec: ModelSpec, state: State, cache: Cache, length: float, scaled_stem: bool
) -> tuple[ModelSpec, State]:
    asked = config.model.input_size
    zoom = (
        2.0 ** min(round(math.log2(asked / spec.chip_size)), 1)
        if asked
        else recipe.detector_zoom(length)
    )
    logs = log_reflectance(_training_pixels(cache, spec))
    mean, std = logs.mean(0).tolist(), logs.std(0).clamp(min=0.1).tolist()
    detector = DetectorSpec(
        zoom=zoom, log_mean=tuple(mean), log_std=tuple(std), scaled_stem=scaled_stem
    )
    stem = spec.stem or Stem(bands=spec.bands, mean=spec.mean, std=spec.std)
    changes = {"detector": detector, "stem": stem, "input_size": math.ceil(zoom * spec.chip_size)}
    return spec.model_copy(update=changes), with_decoder(state, len(spec.bands), length)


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
