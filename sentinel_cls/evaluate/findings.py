"""All that an evaluation finds, before any of it is drawn or written."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sentinel_cls import console
from sentinel_cls.config import EvaluateConfig
from sentinel_cls.evaluate import metrics
from sentinel_cls.evaluate.metrics import Estimate
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.predict.classifier import Classifier
from sentinel_cls.scores import choose_threshold

_FEW_CHIPS, _FEW_UNITS = 30, 10
_MOST_PARTS = 25


class Part(NamedTuple):
    """The test scores of one class, group or region."""

    name: str
    chips: int
    positives: int
    missed: int
    false_alarms: int


@dataclass(frozen=True)
class Findings:
    cache: Cache
    rows: np.ndarray  # of the test chips
    labels: np.ndarray
    probabilities: np.ndarray
    threshold: float
    scores: dict[str, Estimate]
    baseline: dict[str, Estimate] | None
    gain: Estimate | None  # in average precision, over the baseline
    parts: dict[str, list[Part]]
    warnings: list[str]

    @property
    def flagged(self) -> np.ndarray:
        return self.probabilities >= self.threshold


def predict_rows(model: Classifier, cache: Cache, rows: np.ndarray) -> np.ndarray:
    scores = [np.empty(0)]
    with console.progress("Scoring", len(rows)) as advance:
        for start in range(0, len(rows), model.batch_size):
            chips = cache.reflectance(rows[start : start + model.batch_size], model.bands)
            scores.append(model.score(chips, check=False))
            advance(len(chips))
    return np.concatenate(scores)


def examine(model: Classifier, cache: Cache, rule: EvaluateConfig, warnings: list[str]) -> Findings:
    rows = cache.indices("test")
    labels, units = cache.labels[rows], cache.column("unit")[rows]
    probabilities = predict_rows(model, cache, rows)
    ours = probabilities, model.threshold
    baseline = None if cache.manifest.test_only else _baseline(cache, model.bands, rule)
    return Findings(
        cache,
        rows,
        labels,
        *ours,
        metrics.estimates(labels, *ours, units),
        metrics.estimates(labels, *baseline, units) if baseline else None,
        metrics.differences(labels, baseline, ours, units)["average_precision"]
        if baseline
        else None,
        _parts(cache, rows, probabilities >= model.threshold),
        warnings + _too_small(labels, units),
    )


def _baseline(
    cache: Cache, bands: tuple[str, ...], rule: EvaluateConfig
) -> tuple[np.ndarray, float]:
    """Test probabilities and threshold of a logistic regression on each band's mean and spread."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    _, mean, square = cache.moments[:, cache.band_indices(bands)].astype(float).transpose(2, 0, 1)
    features = np.hstack([mean, np.sqrt(np.maximum(square - mean**2, 0))])
    train, val = cache.indices("train"), cache.indices("val")
    regression = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probabilities = regression.fit(features[train], cache.labels[train]).predict_proba(features)[
        :, 1
    ]
    threshold = choose_threshold(cache.labels[val], probabilities[val], rule, quiet=True)
    return probabilities[cache.indices("test")], threshold


def _parts(cache: Cache, rows: np.ndarray, flagged: np.ndarray) -> dict[str, list[Part]]:
    keys = {"Class": cache.column("class")[rows], "Group": cache.column("group")[rows]}
    centres = cache.footprints[rows].mean(axis=1)
    if not np.isnan(centres).any():
        east, north = (centres > np.median(centres, axis=0)).T
        keys["Region"] = np.char.add(
            np.where(north, "north-", "south-"), np.where(east, "east", "west")
        )
    positive, parts = cache.labels[rows] == 1, {}
    for kind, names in keys.items():
        distinct, of_chip = np.unique(names.astype(str), return_inverse=True)
        masks = np.ones(len(rows)), positive, positive & ~flagged, ~positive & flagged
        counts = np.stack([np.bincount(of_chip, mask) for mask in masks], axis=1).astype(int)
        found = [
            Part(str(name), *row)
            for name, row in zip(distinct, counts.tolist(), strict=True)
            if name
        ]
        if len(found) > 1:
            parts[kind] = sorted(found, key=lambda part: -part.missed - part.false_alarms)[
                :_MOST_PARTS
            ]
    return parts


def _too_small(labels: np.ndarray, units: np.ndarray) -> list[str]:
    kind, label = min(("positive", 1), ("negative", 0), key=lambda pair: (labels == pair[1]).sum())
    chips, places = (labels == label).sum(), len(set(units[labels == label]))
    if chips >= _FEW_CHIPS and places >= _FEW_UNITS:
        return []
    return [
        f"The test set is too small to tell much: {chips} {kind} chips, from {places} independent "
        "places or groups. Go by the intervals, and label more before you rely on the scores"
    ]
