"""Two runs side by side: what differs, and whether the scores really do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentinel_cls.config.loading import flatten, load_config
from sentinel_cls.inference.classifier import Classifier
from sentinel_cls.inference.loading import load
from sentinel_cls.metrics import scores as metrics
from sentinel_cls.metrics.scores import Estimate
from sentinel_cls.workspace.runs import Run
from sentinel_cls.workspace.workspace import Workspace


@dataclass(frozen=True)
class Comparison:
    """Each list has an entry for either run."""

    runs: list[str]
    names: list[str]
    settings: dict[str, list[Any]]  # those that differ
    same_test_set: bool
    shared_chips: int
    scores: list[dict[str, float]]  # on the shared test chips, if they hold both classes
    differences: dict[str, Estimate] | None  # second minus first


def compare_runs(workdir: Path, first: str, second: str) -> Comparison:
    workspace = Workspace(workdir)
    runs = [workspace.trained_run(first), workspace.trained_run(second)]
    caches, models = [workspace.cache_of(run) for run in runs], [load(run.model) for run in runs]
    settings = [_settings(run, model) for run, model in zip(runs, models, strict=True)]
    tests = [cache.indices("test") for cache in caches]
    twins = caches[1].find(caches[0].rows[row] for row in tests[0])
    shared = np.isin(twins, tests[1]) & (caches[1].labels[twins] == caches[0].labels[tests[0]])
    paired = len(set(caches[0].labels[tests[0][shared]])) == 2
    rows = [tests[0][shared], twins[shared]] if paired else tests
    judged = [
        (m.score_cache(c, r), m.threshold) for m, c, r in zip(models, caches, rows, strict=True)
    ]
    labels = [cache.labels[those] for cache, those in zip(caches, rows, strict=True)]
    groups = caches[0].split_groups[rows[0]]
    return Comparison(
        [run.id for run in runs],
        [run.record.name for run in runs],
        {
            key: [s[key] for s in settings]
            for key in settings[0]
            if settings[0][key] != settings[1][key]
        },
        len(tests[0]) == len(tests[1]) == int(shared.sum()),
        int(shared.sum()),
        [
            {k: float(v) for k, v in metrics.scores(y, *j).items()}
            for y, j in zip(labels, judged, strict=True)
        ],
        metrics.differences(labels[0], judged[0], judged[1], groups) if paired else None,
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
