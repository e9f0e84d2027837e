"""Reads cached chips, through the albumentations transforms of train.augment."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentinel_cls.errors import ConfigError, did_you_mean
from sentinel_cls.imagery import pixels

NO_AUGMENTATION = -1  # in place of a sample's seed


class Albumentations:
    """The pipeline of train.augment, for cached chips of any number of bands."""

    def __init__(
        self, steps: Sequence[Mapping[str, Any]], means: Sequence[float], size: int
    ) -> None:
        import albumentations

        self._means = np.array(means, np.float32)[:, None, None]
        for step in steps:  # each one for certain, so that none fails an hour into training
            self._pipeline = albumentations.Compose([_transform(step, certain=True)])
            try:
                self(np.full((len(means), size, size), 1000 - pixels.SHIFT, np.int16), 0)
            except Exception as error:
                raise ConfigError(
                    f"train.augment: {step.get('name')} fails on chips of {len(means)} bands and "
                    f"{size} px: {str(error).rstrip('.')}. Remove it, or change its arguments."
                ) from error
        self._pipeline = albumentations.Compose([_transform(step) for step in steps])

    def __call__(self, quantised: np.ndarray, seed: int) -> np.ndarray:
        """The seed alone decides the result, whichever worker or process is asked."""
        chip = pixels.dequantise(quantised)
        image = np.where(np.isnan(chip), self._means, chip).transpose(1, 2, 0).copy()
        # Brightness, noise and blur clip to [0, 1]. What lies beyond goes along as a mask, which
        # is moved with the image and otherwise left alone.
        inside = image.clip(0, 1)
        beyond = {"mask": image - inside} if (image != inside).any() else {}
        self._pipeline.set_random_seed(seed)
        result = self._pipeline(image=inside, **beyond)
        image = np.atleast_3d(result["image"] + result.get("mask", 0)).astype(np.float32)
        return pixels.quantise(pixels.resize(image.transpose(2, 0, 1).copy(), *quantised.shape[1:]))


def _transform(step: Mapping[str, Any], certain: bool = False) -> Any:
    import albumentations
    import cv2

    arguments = {key: value for key, value in step.items() if key != "name"}
    name = str(step.get("name"))
    kinds = (albumentations.BasicTransform, albumentations.BaseCompose)
    known = {
        k: v
        for k, v in vars(albumentations).items()
        if isinstance(v, type) and issubclass(v, kinds)
    }
    if name not in known or name in ("Normalize", "ToFloat", "FromFloat"):
        raise ConfigError(
            f"train.augment: {name!r} is no albumentations transform that keeps reflectance."
            f"{did_you_mean(name, known.keys() - {name})} "
            'Write a step as {name = "Rotate", limit = 180}.'
        )
    accepted = inspect.signature(known[name].__init__).parameters  # type: ignore[misc]
    for key in arguments.keys() - accepted.keys():  # albumentations would only warn
        raise ConfigError(
            f"train.augment: {name} has no argument {key!r}.{did_you_mean(key, accepted)}"
        )
    if "transforms" in arguments:
        arguments["transforms"] = [_transform(inner, certain) for inner in arguments["transforms"]]
    if "border_mode" in accepted:  # black corners would look like water
        arguments.setdefault("border_mode", cv2.BORDER_REFLECT_101)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return known[name](**arguments | ({"p": 1} if certain else {}))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"train.augment: {name} refuses its arguments: {error}") from error


@dataclass(frozen=True)
class ChipReader:
    """Reads samples (batch, 3) as (batch, size, size, bands). It needs no torch, and holds a path
    rather than a memory map, so that worker processes start and get it quickly."""

    path: Path
    bands: list[int]
    augment: Albumentations | None

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        chips = np.load(self.path, mmap_mode="r")[samples[:, :1], self.bands]
        for chip, seed in zip(chips, samples[:, 2].tolist(), strict=True):
            if self.augment and seed != NO_AUGMENTATION:
                chip[:] = self.augment(chip, seed)
        return chips.transpose(0, 2, 3, 1).copy()
