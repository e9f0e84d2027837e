"""From EuroSAT files to a model and its report, as whole processes, beside the first release."""

from argparse import Namespace
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from benchmarks.common import Table, command, files_to_model, versions
from benchmarks.eurosat import TASKS, make_task
from sentinel_cls.config.sections import ModelConfig
from sentinel_cls.model.weights import DEFAULT, FALLBACK, load_weights
from sentinel_cls.runtime.console import log

_LIVE_WEIGHT = 0.02


def run(options: Namespace, scratch: Path) -> Table:
    folders = [make_task(options.eurosat, task, scratch / task) for task in TASKS]
    sources, work = versions(scratch), scratch / "work"
    header = ("Weights", "Version", "To a model, s", "Evaluate, s", *TASKS)
    table = Table(f"Seconds, and test AP: the mean of {options.seeds} seeds", header)
    trees = {}
    for weights, file in (("ResNet34", _all_live(scratch)), ("grown ResNet18", FALLBACK)):
        results: dict[str, list[tuple[float, float, float]]] = {version: [] for version in sources}
        # In turns, so that a busy minute of the machine falls on both.
        for folder, seed, (version, source) in product(
            folders if options.whole or weights == "ResNet34" else folders[:1],
            range(options.seeds),
            sources.items(),
        ):
            settings = f"train.seed={seed}" + (f" model.weights={file}" if file else "")
            seconds = files_to_model(work, "--data", folder, "--set", settings, source=source)
            report = command("evaluate", work, source=source)
            precision = report.result["test"]["average_precision"]
            results[version].append((seconds, report.seconds, precision))
            trees[folder] = (report.result["baseline"] or {}).get("average_precision")
            log.info(f"    {folder.name}, {version}: {np.round(results[version][-1], 4)}")
        for version, rows in results.items():
            seconds, evaluating, scores = np.array(rows).T
            shown = [f"{score:.4f}" for score in scores.reshape(-1, options.seeds).mean(1)]
            shown += [""] * (len(TASKS) - len(shown))
            table.add(weights, version, f"{seconds.mean():.1f}", f"{evaluating.mean():.1f}", *shown)
            table.metrics |= {
                f"{weights}/{version}/seconds": seconds.mean(),
                f"{weights}/{version}/ap": scores.mean(),
            }
    table.add("", "extra trees", "", "", *(f"{score:.4f}" for score in trees.values()))
    return table


def _all_live(scratch: Path) -> Path | None:
    """None if the default weights can be had. Else a stand-in, of which no block can be skipped."""
    pretrained = load_weights(ModelConfig())
    if pretrained.name == DEFAULT:
        return None
    log.warning(f"{DEFAULT} is not available: a grown ResNet18 with all blocks live stands in")
    state = pretrained.state
    for key, tensor in state.items():
        if key.endswith("bn2.weight") and not tensor.any():
            tensor.fill_(_LIVE_WEIGHT)
    save_file(state, path := scratch / "live.safetensors")
    return path
