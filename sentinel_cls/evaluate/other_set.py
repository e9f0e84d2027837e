"""Another labelled set as the test set of a finished model."""

import numpy as np

from sentinel_cls import console
from sentinel_cls.config import Config
from sentinel_cls.errors import LabelError, some
from sentinel_cls.ingest import shelf
from sentinel_cls.ingest.cache import Cache, chip_digest
from sentinel_cls.ingest.links import overlapping
from sentinel_cls.ingest.samples import Fit
from sentinel_cls.ingest.stage import ingest
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.predict.drift import brightness_drift, size_drift
from sentinel_cls.settings import with_settings


def ingest_for_test(config: Config, spec: ModelSpec) -> Cache:
    """All of it, cut and sized as the model's own chips were."""
    config = with_settings(config, {"data.size": spec.chip_size, "data.keep_bands": spec.bands})
    fit = Fit(spec.chip_metres, spec.habit)
    try:
        return ingest(config, fit)[0]
    except LabelError as error:
        if "data.positive" not in error.stand_in:
            raise
    # Class names that don't speak for themselves may be those that the model was trained on.
    console.say(f"Positive, as in training: {some(spec.positive)}. Set data.positive for another")
    return ingest(with_settings(config, {"data.positive": spec.positive}), fit)[0]


def doubts(cache: Cache, spec: ModelSpec, config: Config) -> list[str]:
    """Why the scores on this set may mislead."""
    manifest = cache.manifest
    sample = cache.reflectance(np.linspace(0, manifest.chips - 1, 32).astype(int), spec.bands)
    metres = np.array(manifest.chip_metres) if manifest.chip_metres else None
    notes = brightness_drift(sample, spec) + size_drift(manifest.source_size, metres, spec)
    return [note.text for note in notes] + _overlap(cache, spec, config)


def _overlap(cache: Cache, spec: ModelSpec, config: Config) -> list[str]:
    if trained_on := shelf.with_fingerprint(config.workdir, spec.fingerprint):
        used = trained_on.indices("train", "val")
        digests = set(trained_on.column("digest")[used])
        if trained_on.manifest.bands != spec.bands:  # this set holds only the model's bands
            bands = trained_on.band_indices(spec.bands)
            digests = {chip_digest(trained_on.codes[row][bands]) for row in used}
        seen = np.array([key in digests for key in cache.column("digest")])
        seen[overlapping(cache.footprints, trained_on.footprints[used])[0]] = True
        text = "overlap or duplicate the model's training data, so the scores are too good"
        return [f"{seen.sum():,} of these {len(seen):,} chips {text}"] if seen.any() else []
    unchecked = "The model's training cache is not in this work directory, so overlap is unchecked"
    centres = cache.footprints.mean(axis=1)
    if spec.extent is None or np.isnan(centres).any():
        return [unchecked]
    inside = ((centres >= spec.extent[:2]) & (centres <= spec.extent[2:])).all(axis=1).sum()
    return [f"{unchecked}; {inside:,} chips lie in the region it was trained on"] if inside else []
