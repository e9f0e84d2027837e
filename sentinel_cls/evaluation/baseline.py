"""What the network has to beat: extra trees on percentiles of bands and normalised differences."""

import math

import numpy as np

from sentinel_cls.dataset.cache import Cache
from sentinel_cls.imagery import pixels
from sentinel_cls.model.indices import difference_pairs

_PERCENTILES = np.array([1, 5, 10, 25, 50, 75, 90, 95, 99])
_MOST_CHIPS = 4000  # to fit on
_MOST_SIDE = 32  # pixels: percentiles need no more


def percentiles(cache: Cache, rows: np.ndarray, bands: tuple[str, ...]) -> np.ndarray:
    """(chips, features), over each chip's valid pixels."""
    step, parts = max(1, cache.manifest.size // _MOST_SIDE), []
    first, second = np.array(difference_pairs(bands), int).reshape(-1, 2).T
    for part in np.array_split(rows, math.ceil(len(rows) / 64)):
        chips = cache.quantised[part, :, ::step, ::step][:, cache.band_indices(bands)]
        x = pixels.dequantise(chips).reshape(len(part), len(bands), -1)
        a, b = x[:, first], x[:, second]
        ranked = np.sort(np.concatenate([x, (a - b) / (np.abs(a + b) + 1e-4)], 1))  # NaN comes last
        last = np.maximum(np.isfinite(ranked).sum(2, keepdims=True) - 1, 0)
        places = np.rint(last * _PERCENTILES / 100).astype(int)
        parts.append(np.take_along_axis(ranked, places, 2).reshape(len(part), -1))
    return np.nan_to_num(np.concatenate(parts))


def tree_probabilities(cache: Cache, bands: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
    """For those chips, from trees fitted on the cache's training chips."""
    from sklearn.ensemble import ExtraTreesClassifier

    train = np.sort(cache.of_both_classes("train", _MOST_CHIPS // 2, np.random.default_rng(0)))
    trees = ExtraTreesClassifier(200, random_state=0)
    trees.fit(percentiles(cache, train, bands), cache.labels[train])
    return trees.predict_proba(percentiles(cache, rows, bands))[:, 1]
