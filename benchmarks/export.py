"""The recommended export against the trained model, both through `predict_array`.

The trained model runs at its best: BatchNorm is folded in, and identity blocks are skipped.
"""

from argparse import Namespace
from pathlib import Path

import numpy as np

import sentinel_cls
from benchmarks.common import Table, command
from benchmarks.eurosat import TASKS, make_task
from sentinel_cls.compression.comparison import seconds_per_call
from sentinel_cls.dataset.cache import Cache


def run(options: Namespace, scratch: Path) -> Table:
    header = (
        "Task",
        "Recommended",
        "MB",
        "Chips/s",
        "PyTorch",
        "Speed-up",
        "Test AP",
        "PyTorch",
        "Export, s",
    )
    table = Table("Export with default settings", header)
    for task in (*TASKS, "demo") if options.whole else TASKS[:1]:
        workdir = scratch / f"work-{task}"
        data = (
            () if task == "demo" else ("--data", make_task(options.eurosat, task, scratch / task))
        )
        cache = Cache.open(Path(command("ingest", workdir, *data).result["cache"]))
        trained = sentinel_cls.load(command("train", workdir).result["model"])
        export = command("export", workdir)
        best = next(
            v for v in export.result["variants"] if v["path"] == export.result["recommended"]
        )
        chips = cache.reflectance(cache.indices("test")[:112], trained.bands)
        # In turns, so that a busy moment of the machine falls on both.
        models = trained, sentinel_cls.load(best["path"])
        rounds = [[seconds_per_call(model, chips) for model in models] for _ in range(5)]
        slow, fast = len(chips) / np.median(rounds, axis=0)
        before, after = export.result["original"]["average_precision"], best["average_precision"]
        speeds = f"{fast:,.0f}", f"{slow:,.0f}", f"{fast / slow:.1f}x"
        size = f"{best['bytes'] / 1e6:.1f}"
        table.add(
            task,
            best["name"],
            size,
            *speeds,
            f"{after:.4f}",
            f"{before:.4f}",
            f"{export.seconds:.0f}",
        )
        table.metrics |= {f"{task}/speed_up": fast / slow, f"{task}/ap_loss": before - after}
    return table
