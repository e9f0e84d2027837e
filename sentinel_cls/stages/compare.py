"""Runs ranked on each test set, or two side by side: what differs, and whether the scores do."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sentinel_cls.config.loading import flatten, load_config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import StoreError
from sentinel_cls.inference.classifier import Classifier
from sentinel_cls.inference.loading import load
from sentinel_cls.metrics import scores as metrics
from sentinel_cls.metrics.scores import Estimate
from sentinel_cls.workspace.recorder import data_title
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


@dataclass(frozen=True)
class RankedRun:
    """`test` is empty where there is no test set. `map_f1` is known once a run is evaluated."""

    run_id: str
    name: str
    val_average_precision: float
    test: dict[str, Estimate]
    map_f1: float | None


@dataclass(frozen=True)
class Ranking:
    """Runs that share their test chips, best first: by the map's F1 if all have one, then by test
    AP, then by validation AP."""

    data: str
    test_chips: int
    runs: list[RankedRun] = field(default_factory=list)


@dataclass(frozen=True)
class Rankings:
    """`left_out` says why, by run id."""

    rankings: list[Ranking]
    left_out: dict[str, str]


def rank_runs(workdir: Path) -> Rankings:
    """Rank all trained runs. Of a sweep, only the winner is shown its test set."""
    workspace = Workspace(workdir)
    workspace.trained_run()  # says what to do if there is none
    caches: dict[str, Cache] = {}  # by fingerprint, as are the rankings
    rankings: dict[str, Ranking] = {}
    left_out = {}
    for run in sorted(workspace.runs(), key=lambda run: run.record.finished or 0):
        if run.record.trial or not run.record.finished:
            continue
        try:
            if (key := run.record.fingerprint) not in caches:
                caches[key] = workspace.cache_of(run)
            cache = caches[key]
            ranked = _ranked(run, cache)
        except StoreError as error:
            left_out[run.id] = str(error)
            continue
        key = next((other for other in rankings if _same_test_set(caches[other], cache)), key)
        empty = Ranking(data_title(cache), len(cache.indices("test")))
        rankings.setdefault(key, empty).runs.append(ranked)
    for ranking in rankings.values():
        ranking.runs.sort(key=_merit, reverse=True)
        if all(run.map_f1 is not None for run in ranking.runs):
            ranking.runs.sort(key=lambda run: run.map_f1 or 0, reverse=True)
    return Rankings(list(rankings.values()), left_out)


def _same_test_set(first: Cache, second: Cache) -> bool:
    chips = len(first.indices("test"))
    return first is second or (
        0 < chips == len(second.indices("test")) and bool(_twins(first, second)[1].all())
    )


def _ranked(run: Run, cache: Cache) -> RankedRun:
    """With the scores of its evaluation, if it has had one."""
    rows, file = cache.indices("test"), run.folder / "evaluation/scores.json"
    try:
        stored = json.loads(file.read_bytes()) if file.exists() else {}
        test = {k: Estimate(stored["test"][k], *v) for k, v in stored.get("intervals", {}).items()}
    except (ValueError, KeyError) as error:
        raise StoreError(
            f"{file} is damaged. Run `evaluate --run {run.id} --overwrite`."
        ) from error
    if len(rows) and not test:
        model = load(run.model)
        judged = model.score_cache(cache, rows), model.threshold
        test = metrics.estimates(cache.labels[rows], *judged, cache.split_groups[rows])
    quality, map_f1 = run.record.val_average_precision, (stored.get("map") or {}).get("f1")
    return RankedRun(run.id, run.record.name, quality, test if len(rows) else {}, map_f1)


def _merit(run: RankedRun) -> tuple[float, float]:
    return run.test["average_precision"].value if run.test else 0, run.val_average_precision


def compare_runs(workdir: Path, first: str, second: str) -> Comparison:
    workspace = Workspace(workdir)
    runs = [workspace.trained_run(first), workspace.trained_run(second)]
    caches, models = [workspace.cache_of(run) for run in runs], [load(run.model) for run in runs]
    settings = [_settings(run, model) for run, model in zip(runs, models, strict=True)]
    tests = [cache.indices("test") for cache in caches]
    for run, test in zip(runs, tests, strict=True):
        if not len(test):
            raise StoreError(
                f"Run {run.record.name} has no test set. `compare` with no arguments ranks such "
                "runs by their validation scores."
            )
    twins, shared = _twins(*caches)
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


def _twins(first: Cache, second: Cache) -> tuple[np.ndarray, np.ndarray]:
    """For each test chip of `first`: its row in `second`, and whether that tests it alike."""
    test = first.indices("test")
    twins = second.find(first.rows[row] for row in test)
    same_label = second.labels[twins] == first.labels[test]
    return twins, np.isin(twins, second.indices("test")) & same_label


def _settings(run: Run, model: Classifier) -> dict[str, Any]:
    """As they were in effect, whether given or worked out."""
    sections = {"data", "split", "model", "train", "evaluate"}
    settings = flatten(
        load_config(settings=run.record.settings).model_dump(mode="json", include=sections)
    )
    spec = model.spec.model_dump(mode="json", include={"weights", "bands", "input_size"})
    worked_out = flatten({"train": run.record.recipe, "model": spec})
    return {key: worked_out.get(key, value) for key, value in settings.items()}
