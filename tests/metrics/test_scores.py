import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from sentinel_cls.config.sections import EvaluateConfig
from sentinel_cls.metrics import scores as metrics
from sentinel_cls.metrics.decision import calibrate, choose_threshold, sigmoid


@given(st.integers(0, 10_000))
def test_scores_equal_scikit_learn_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    labels, scores, weights = (
        np.r_[0, 1, rng.integers(2, size=30)],
        rng.random(32).round(1),
        rng.random(32),
    )
    flagged, options = scores >= 0.45, {"sample_weight": weights}
    expected = [
        f(labels, scores, **options)
        for f in (reference.average_precision_score, reference.roc_auc_score)
    ]
    expected += [
        f(labels, flagged, **options)
        for f in (
            reference.f1_score,
            reference.precision_score,
            reference.recall_score,
            reference.accuracy_score,
        )
    ]
    assert list(metrics.scores(labels, scores, 0.45, weights).values()) == pytest.approx(expected)


def test_calibration_recovers_the_true_line():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 5, 20_000)
    labels = (rng.random(20_000) < sigmoid(0.4 * logits - 1)).astype(int)
    slope, intercept = calibrate(labels, logits)
    assert (slope, intercept) == pytest.approx((0.4, -1), abs=0.04)
    assert metrics.calibration_error(labels, sigmoid(slope * logits + intercept)) < 0.02
    assert metrics.calibration_error(labels, sigmoid(logits)) > 0.1


@pytest.mark.parametrize(
    "logits", [[-9, -8, 7, 9], [0, 0, 0, 0], [5, 4, -4, -5], [-1e4, -1e4, 1e4, 1e4]]
)
def test_calibration_stays_sane_on_four_chips(logits):
    slope, intercept = calibrate(np.array([0, 0, 1, 1]), np.array(logits, float))
    assert slope > 0 and np.abs(sigmoid(slope * np.array(logits) + intercept) - 0.5).max() < 0.35


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, 0.55),
        ({"beta": 0.3}, 0.75),
        ({"beta": 4}, 0.15),
        ({"min_precision": 1}, 0.75),
        ({"min_recall": 1}, 0.15),
        ({"min_recall": 0.7}, 0.55),
    ],
)
def test_thresholds(rule, expected):
    labels, scores = np.array([1, 1, 0, 1, 0, 0, 0, 1, 0]), np.arange(9, 0, -1) / 10
    assert choose_threshold(labels, scores, EvaluateConfig(**rule)) == pytest.approx(expected)


def simulate(rng, blocks):
    """Chips in blocks of 5, whose labels and difficulty go together."""
    groups = np.arange(blocks).repeat(5)
    labels = (rng.random(len(groups)) < rng.beta(1, 2.5, blocks)[groups]).astype(int)
    noise = 0.7 * rng.normal(size=blocks)[groups] + 0.7 * rng.normal(size=len(groups))
    return labels, sigmoid(2.2 * labels - 1.3 + noise), groups


def test_intervals_cover_the_truth_about_95_percent_of_the_time():
    rng = np.random.default_rng(0)
    truth = metrics.scores(*simulate(rng, 100_000)[:2], 0.5)
    covered = []
    for _ in range(200):
        labels, probabilities, groups = simulate(rng, 50)
        found = metrics.estimates(labels, probabilities, 0.5, groups)
        covered.append([found[name].low <= truth[name] <= found[name].high for name in truth])
    coverage = np.mean(covered, axis=0)
    assert coverage.min() >= 0.9 and 0.93 <= coverage.mean() <= 0.97, coverage


def test_ten_chips_without_a_mistake_prove_little():
    labels = np.arange(10) % 2
    for estimate in metrics.estimates(labels, 0.1 + 0.8 * labels, 0.5, np.arange(10)).values():
        assert estimate.value == 1 and estimate.low < 0.8
