"""Scores that depend only on the order of the chips.

In numpy: scikit-learn takes a second to import, and a bootstrap calls these thousands of times.
"""

import numpy as np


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
