"""From EuroSAT files to a model and its report, as whole processes, beside the first release."""

import math
from argparse import Namespace
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from benchmarks.common import Table, command, files_to_model, versions
from benchmarks.eurosat import TASKS, make_task, test_precision
from sentinel_cls.config.sections import ModelConfig
from sentinel_cls.model.weights import load_weights
from sentinel_cls.runtime.console import log

_LIVE_WEIGHT = 0.02


def run(options: Namespace, scratch: Path) -> Table:
    folders = [make_task(options.eurosat, task, scratch / task) for task in TASKS]
    sources, work = versions(scratch), scratch / "work"
    header = ("Weights", "Version", "To a model, s", "Evaluate, s", *TASKS)
    table = Table(f"Seconds, and test AP: the mean of {options.seeds} seeds", header)
    trees = {}
    for weights, arguments in (
        ("default", ()),
        ("all live", ("--set", f"model.weights={_live(scratch)}")),
    ):
        results: dict[str, list[tuple[float, float, float]]] = {version: [] for version in sources}
        # In turns, so that a busy minute of the machine falls on both.
        for folder, seed, (version, source) in product(
            folders if options.whole or not arguments else folders[:1],
            range(options.seeds),
            sources.items(),
        ):
            given = "--data", folder, "--set", f"train.seed={seed}", *arguments
            seconds = files_to_model(work, *given, source=source)
            if arguments:
                results[version].append((seconds, math.nan, test_precision(work)))
            else:
                report = command("evaluate", work, source=source)
                results[version].append(
                    (seconds, report.seconds, report.result["test"]["average_precision"])
                )
                trees[folder] = (report.result["baseline"] or {}).get("average_precision")
            log.info(f"    {folder.name}, {version}: {np.round(results[version][-1], 4)}")
        for version, rows in results.items():
            seconds, evaluating, scores = np.array(rows).T
            shown = [f"{score:.4f}" for score in scores.reshape(-1, options.seeds).mean(1)]
            shown += [""] * (len(TASKS) - len(shown))
            table.add(
                weights,
                version,
                f"{seconds.mean():.1f}",
                "" if arguments else f"{evaluating.mean():.1f}",
                *shown,
            )
            table.metrics |= {
                f"{weights}/{version}/seconds": seconds.mean(),
                f"{weights}/{version}/ap": scores.mean(),
            }
    table.add("", "extra trees", "", "", *(f"{score:.4f}" for score in trees.values()))
    return table


def _live(scratch: Path) -> Path:
    """Costs what a true ResNet34 does: no block is zero-initialised, so none can be skipped."""
    state = load_weights(ModelConfig()).state
    for key, tensor in state.items():
        if key.endswith("bn2.weight") and not tensor.any():
            tensor.fill_(_LIVE_WEIGHT)
    save_file(state, path := scratch / "live.safetensors")
    return path
