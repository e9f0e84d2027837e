"""Two runs side by side: what differs, and whether the scores really do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentinel_cls.evaluate import metrics
from sentinel_cls.evaluate.findings import predict_rows
from sentinel_cls.evaluate.metrics import Estimate
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.ingest.shelf import cache_of
from sentinel_cls.predict.classifier import Classifier
from sentinel_cls.predict.loading import load
from sentinel_cls.runs import Run, find_run
from sentinel_cls.settings import flatten, load_config


@dataclass(frozen=True)
class Comparison:
    runs: list[str]
    names: list[str]
    settings: dict[str, list[Any]]  # those that differ
    same_test_set: bool
    shared_chips: int
    scores: list[dict[str, float]]  # on the shared test chips, if they hold both classes
    differences: dict[str, Estimate] | None  # second minus first


def compare_runs(workdir: Path, first: str, second: str) -> Comparison:
    runs = [find_run(workdir, first), find_run(workdir, second)]
    caches, models = [cache_of(run) for run in runs], [load(run.model) for run in runs]
    settings = [_settings(run, model) for run, model in zip(runs, models, strict=True)]
    tests = [_test_chips(cache) for cache in caches]
    shared = [key for key in tests[0] if key in tests[1]]
    paired = len({label for *_, label in shared}) == 2
    rows = [np.array([test[key] for key in (shared if paired else test)]) for test in tests]
    judged = [
        (predict_rows(m, c, r), m.threshold) for m, c, r in zip(models, caches, rows, strict=True)
    ]
    labels = [cache.labels[those] for cache, those in zip(caches, rows, strict=True)]
    units = caches[0].column("unit")[rows[0]]
    return Comparison(
        [run.id for run in runs],
        [run.record.name for run in runs],
        {
            key: [s[key] for s in settings]
            for key in settings[0]
            if settings[0][key] != settings[1][key]
        },
        tests[0].keys() == tests[1].keys(),
        len(shared),
        [
            {k: float(v) for k, v in metrics.scores(y, *j).items()}
            for y, j in zip(labels, judged, strict=True)
        ],
        metrics.differences(labels[0], judged[0], judged[1], units) if paired else None,
    )


def _settings(run: Run, model: Classifier) -> dict[str, Any]:
    """As they were in effect, whether given or worked out."""
    sections = {"data", "split", "model", "train", "evaluate"}
    settings = flatten(
        load_config(settings=run.record.settings).model_dump(mode="json", include=sections)
    )
    spec = model.spec.model_dump(mode="json", include={"weights", "bands", "input_size"})
    worked_out = flatten({"train": run.record.recipe, "model": spec})
    return {key: worked_out.get(key, value) for key, value in settings.items()}


def _test_chips(cache: Cache) -> dict[tuple[str, ...], int]:
    return {
        (
            Path(row["path"]).name,
            row["window"],
            row["footprint"],
            row["digest"] * (not row["footprint"]),
            row["label"],
        ): index
        for index, row in enumerate(cache.rows)
        if row["split"] == "test"
    }
