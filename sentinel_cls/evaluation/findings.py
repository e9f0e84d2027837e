"""All that an evaluation finds, before any of it is drawn or written."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sentinel_cls.config.sections import EvaluateConfig
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.inference.classifier import Classifier
from sentinel_cls.metrics import scores as metrics
from sentinel_cls.metrics.decision import choose_threshold
from sentinel_cls.metrics.scores import Estimate
from sentinel_cls.runtime.files import read_csv

_FEW_CHIPS, _FEW_GROUPS = 30, 10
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
    """The scores of the test chips, and what follows from them."""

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


def examine(model: Classifier, cache: Cache, rule: EvaluateConfig, warnings: list[str]) -> Findings:
    rows = cache.indices("test")
    labels, groups = cache.labels[rows], cache.split_groups[rows]
    probabilities = model.score_cache(cache, rows)
    ours = probabilities, model.threshold
    baseline = None if cache.manifest.test_only else _baseline(cache, model.bands, rule)
    return Findings(
        cache,
        rows,
        labels,
        *ours,
        metrics.estimates(labels, *ours, groups),
        metrics.estimates(labels, *baseline, groups) if baseline else None,
        metrics.differences(labels, baseline, ours, groups)["average_precision"]
        if baseline
        else None,
        _parts(cache, rows, probabilities >= model.threshold),
        warnings + _too_small(labels, groups),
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


def _too_small(labels: np.ndarray, groups: np.ndarray) -> list[str]:
    kind, label = min(("positive", 1), ("negative", 0), key=lambda pair: (labels == pair[1]).sum())
    chips, places = (labels == label).sum(), len(set(groups[labels == label]))
    if chips >= _FEW_CHIPS and places >= _FEW_GROUPS:
        return []
    return [
        f"The test set is too small to tell much: {chips} {kind} chips, from {places} independent "
        "places or groups. Go by the intervals, and label more before you rely on the scores"
    ]


@dataclass(frozen=True)
class Suspects:
    """Training and validation labels that the model disbelieves most."""

    rows: np.ndarray  # the most doubtful first
    probabilities: np.ndarray
    doubt: np.ndarray  # the probability of the other label
    out_of_fold: bool


def find_suspects(model: Classifier, cache: Cache, out_of_fold: Path | None) -> Suspects:
    """Test labels are left out: mending only those that a model disputes would flatter it."""
    rows = cache.indices("train", "val")
    held_out = read_csv(out_of_fold) if out_of_fold and out_of_fold.exists() else []
    by_chip = {row["digest"]: float(row["probability"]) for row in held_out}
    if complete := by_chip.keys() >= set(cache.column("digest")[rows]):
        probabilities = np.array([by_chip[key] for key in cache.column("digest")[rows]])
    else:
        probabilities = model.score_cache(cache, rows)
    doubt = np.abs(cache.labels[rows] - probabilities)
    order = np.argsort(-doubt, kind="stable")
    return Suspects(rows[order], probabilities[order], doubt[order], complete)
