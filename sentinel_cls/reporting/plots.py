"""The evaluation's pictures."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from sentinel_cls.evaluation.findings import Findings, is_one_region
from sentinel_cls.metrics import scores as metrics
from sentinel_cls.metrics.ranking import Ranking
from sentinel_cls.reporting.charts import BLUE, GREEN, GREY, ORANGE, RED, chart

_UNIT = (-0.02, 1.02)


def draw_all(folder: Path, findings: Findings, importance: dict[str, float]) -> dict[str, Path]:
    """Each picture's description, and its file."""
    drawings = {
        "pr_curve": ("Precision against recall", "Recall", "Precision", _precision_recall),
        "roc_curve": ("ROC curve", "False positive rate", "True positive rate", _roc),
        "confusion_matrix": ("Confusion matrix", "Predicted", "Labelled", _confusion),
        "thresholds": ("Choice of threshold", "Threshold", "", _thresholds),
        "reliability": (
            "Reliability",
            "Predicted probability",
            "Share that is positive",
            _reliability,
        ),
    }
    files = {}
    for name, (title, x, y, draw) in drawings.items():
        files[title] = folder / f"{name}.png"
        with chart(files[title], title, x, y) as axes:
            draw(axes, findings)
    files["Bands that the model relies on"] = path = folder / "bands.png"
    with chart(path, "Bands it relies on", "Change in probability when swapped") as axes:
        axes.barh(list(importance)[::-1], list(importance.values())[::-1], color=BLUE)
    centres = findings.cache.footprints.mean(axis=1)
    centres = centres[~np.isnan(centres[:, 0])]
    if len(centres) and is_one_region(centres):  # distant sites would be dots on a blank world
        files["Map of splits and errors"] = path = folder / "map.png"
        with chart(path, "Splits and errors", "Longitude", "Latitude", width=6) as axes:
            _map(axes, findings)
    return files


def _curves(findings: Findings) -> tuple[np.ndarray, ...]:
    ranking = Ranking(findings.labels, findings.probabilities)
    true, false = ranking.counts()
    return ranking.cuts, true / (true + false), true / true[-1], false / false[-1]


def _mark(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=ORANGE, label="at the threshold")
    axes.set(xlim=_UNIT, ylim=_UNIT)
    axes.legend(loc="lower right" if x < 0.5 else "center left")


def _precision_recall(axes: Axes, findings: Findings) -> None:
    _, precision, recall, _ = _curves(findings)
    axes.step([0, *recall], [precision[0], *precision], where="pre", color=BLUE)
    axes.axhline(findings.labels.mean(), color=GREY, lw=1, ls="--", label="guessing")
    _mark(axes, findings.scores["recall"].value, findings.scores["precision"].value)


def _roc(axes: Axes, findings: Findings) -> None:
    *_, recall, false_rate = _curves(findings)
    axes.plot([0, *false_rate], [0, *recall], color=BLUE)
    axes.plot([0, 1], [0, 1], color=GREY, lw=1, ls="--", label="guessing")
    _mark(axes, findings.flagged[findings.labels == 0].mean(), findings.scores["recall"].value)


def _confusion(axes: Axes, findings: Findings) -> None:
    counts = np.reshape(list(metrics.confusion(findings.labels, findings.flagged).values()), (2, 2))
    shares = counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=-0.05, vmax=1.2, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=18)
    axes.set_xticks([0, 1], ["negative", "positive"])
    axes.set_yticks([0, 1], ["negative", "positive"], rotation=90, va="center")
    axes.spines[:].set_visible(False)


def _thresholds(axes: Axes, findings: Findings) -> None:
    cuts, precision, recall, _ = _curves(findings)
    axes.step(cuts, precision, where="post", color=BLUE, label="precision")
    axes.step(cuts, recall, where="post", color=GREEN, label="recall")
    axes.axvline(findings.threshold, color=ORANGE, lw=1.5, label="chosen on validation")
    axes.set(xlim=_UNIT, ylim=_UNIT)
    axes.legend(loc="lower center", frameon=True, edgecolor="none")


def _reliability(axes: Axes, findings: Findings) -> None:
    count, predicted, observed = metrics.reliability(findings.labels, findings.probabilities)
    axes.plot([0, 1], [0, 1], color=GREY, lw=1, ls="--")
    axes.scatter(predicted, observed, 15 + 220 * np.sqrt(count / count.sum()), BLUE, clip_on=False)
    error = metrics.calibration_error(findings.labels, findings.probabilities)
    axes.text(
        0.02, 0.93, f"calibration error {error:.3f}\nlarger dots hold more chips", va="top", size=9
    )
    axes.set(xlim=_UNIT, ylim=_UNIT)


def _map(axes: Axes, findings: Findings) -> None:
    cache = findings.cache
    x, y = cache.footprints.mean(axis=1).T
    size = float(np.clip(12_000 / len(x), 1, 20))
    for split, colour in (("train", "#c9d1d9"), ("val", GREEN), ("test", BLUE)):
        if len(rows := cache.indices(split)):
            axes.scatter(x[rows], y[rows], size, colour, marker="s", linewidths=0, label=split)
    wrong = findings.flagged != findings.labels
    for name, label, marker, colour in (("missed", 1, "X", RED), ("false alarm", 0, "^", ORANGE)):
        rows = findings.rows[wrong & (findings.labels == label)]
        axes.scatter(
            x[rows],
            y[rows],
            45,
            colour,
            marker=marker,
            edgecolors="white",
            linewidths=0.5,
            label=name,
        )
    axes.set_aspect(1 / np.cos(np.radians(np.nanmean(y))), adjustable="datalim")
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
