"""Ranking scores, calibration and thresholds, as training, evaluation and export all need them.

In numpy: scikit-learn takes a second to import, and a bootstrap calls these thousands of times.
"""

from typing import NamedTuple

import numpy as np

from sentinel_cls import console
from sentinel_cls.config import EvaluateConfig
from sentinel_cls.model.spec import sigmoid


class Ranking:
    """Chips from the highest score down. Each distinct score is one possible cut."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray) -> None:
        self._order = np.argsort(-scores, kind="stable")
        ranked = scores[self._order]
        self._ends = np.flatnonzero(np.append(np.diff(ranked) != 0, True))
        self._positive = labels[self._order] == 1
        self.cuts = ranked[self._ends]

    def counts(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """True and false positives at each cut. Weights may be (resamples, chips)."""
        weights = np.ones(len(self._order)) if weights is None else weights[..., self._order]
        true = np.cumsum(weights * self._positive, axis=-1)[..., self._ends]
        return true, np.cumsum(weights, axis=-1)[..., self._ends] - true

    def average_precision(self, weights: np.ndarray | None = None) -> np.ndarray:
        true, false = self.counts(weights)
        gained = np.diff(true, prepend=0)
        return ratio((gained * ratio(true, true + false)).sum(-1), true[..., -1])

    def roc_auc(self, weights: np.ndarray | None = None) -> np.ndarray:
        true, false = self.counts(weights)
        area = (np.diff(false, prepend=0) * (true - np.diff(true, prepend=0) / 2)).sum(-1)
        return ratio(area, true[..., -1] * false[..., -1])


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


def average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(Ranking(labels, scores).average_precision())


class Calibration(NamedTuple):
    slope: float
    intercept: float
    loss: float  # the log loss once calibrated: a smooth score that ignores the logits' scale


def calibrate(labels: np.ndarray, logits: np.ndarray) -> Calibration:
    """Platt scaling. Its softened targets keep it finite on a perfectly separated set."""
    positives, negatives = labels.sum(), len(labels) - labels.sum()
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, spread = float(logits.mean()), float(logits.std()) or 1.0
    features = np.stack([(logits.astype(float) - centre) / spread, np.ones(len(logits))], axis=1)

    def loss(line: np.ndarray, wanted: np.ndarray = targets) -> float:
        return float(np.mean(np.logaddexp(0, features @ line) - wanted * (features @ line)))

    prior = np.log(targets.mean() / (1 - targets.mean()))
    line = np.array([0.0, prior])
    for _ in range(50):
        p = sigmoid(features @ line)
        curvature = (features.T * (p * (1 - p))) @ features + 1e-9 * np.eye(2)
        step = np.linalg.solve(curvature, features.T @ (p - targets))
        while loss(line - step) > loss(line) and np.abs(step).max() > 1e-9:
            step /= 2
        line -= step
        if np.abs(step).max() < 1e-7:
            break
    if line[0] < 0.05:  # no skill on validation: stay near the base rate, and keep the order
        line = np.array([0.05, prior])
    slope = line[0] / spread
    return Calibration(float(slope), float(line[1] - slope * centre), loss(line, labels))


def choose_threshold(
    labels: np.ndarray, probabilities: np.ndarray, rule: EvaluateConfig, quiet: bool = False
) -> float:
    ranking = Ranking(labels, probabilities)
    true, false = ranking.counts()
    precision, recall = true / (true + false), true / true[-1]
    if rule.min_precision is not None:
        merit = np.where(precision >= rule.min_precision, 2 + recall, precision)
        if merit.max() < 2 and not quiet:
            console.warn(
                f"No threshold reaches a precision of {rule.min_precision} on validation. "
                f"Using the most precise one, at {precision.max():.3f}"
            )
    elif rule.min_recall is not None:
        merit = np.where(recall >= rule.min_recall, precision, -1)
    else:
        merit = ratio((1 + rule.beta**2) * precision * recall, rule.beta**2 * precision + recall)
    best = int(merit.argmax())
    # Halfway to the next chip down, so that no decision hangs on the last digit.
    return float((ranking.cuts[best] + np.append(ranking.cuts, 0)[best + 1]) / 2)
