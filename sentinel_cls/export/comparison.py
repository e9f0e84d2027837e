"""Measures the variants, and picks one by speed and validation score alone."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator

from sentinel_cls.charts import BLUE, GREEN, GREY, RED, chart
from sentinel_cls.predict.classifier import Classifier


@dataclass(frozen=True)
class Variant:
    name: str
    path: Path
    bytes: int
    parameters: int
    chips_per_second: float
    latency_ms: float  # of one chip alone
    val_average_precision: float
    average_precision: float  # on the test set
    agreement: float  # the share of test chips that it labels as the original does
    threshold: float
    passed: bool


def seconds_per_call(model: Classifier, chips: np.ndarray, budget: float = 1.0) -> float:
    """The median of at least three calls of `predict_array`, after one to warm up."""
    model.predict_array(chips)
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        started = time.perf_counter()
        model.predict_array(chips)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def recommend(variants: list[Variant]) -> Variant:
    return max(
        (variant for variant in variants if variant.passed), key=lambda v: v.chips_per_second
    )


HEADER = ("Variant", "MB", "Parameters", "Chips/s", "Latency", "Val AP", "Test AP", "Agreement", "")


def table_row(variant: Variant, recommended: Path) -> tuple[str, ...]:
    return (
        variant.name,
        f"{variant.bytes / 1e6:.1f}",
        f"{variant.parameters / 1e6:.2f} M",
        f"{variant.chips_per_second:,.0f}",
        f"{variant.latency_ms:.1f} ms",
        f"{variant.val_average_precision:.3f}",
        f"{variant.average_precision:.3f}",
        f"{variant.agreement:.1%}",
        "recommended" if variant.path == recommended else "" if variant.passed else "FAILED",
    )


def plot(path: Path, variants: list[Variant], recommended: Variant, floor: float) -> None:
    with chart(
        path, "Speed against accuracy", "Chips per second", "Validation AP", width=6.5
    ) as axes:
        axes.axhline(floor, color=GREY, lw=1, ls="--", label="the gate")
        for place, variant in enumerate(sorted(variants, key=lambda v: v.chips_per_second)):
            point = variant.chips_per_second, variant.val_average_precision
            colour = GREEN if variant is recommended else BLUE if variant.passed else RED
            axes.plot(
                *point,
                "o",
                color=colour,
                ms=9,
                label="recommended" if variant is recommended else None,
            )
            text, rise = f"{variant.name}\n{variant.bytes / 1e6:.1f} MB", -28 if place % 2 else 9
            axes.annotate(text, point, (0, rise), textcoords="offset points", ha="center", size=9)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.minorticks_off()
        axes.margins(0.12, 0.35)
        axes.legend(loc="lower left", ncols=2)
