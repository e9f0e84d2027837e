"""Whether probabilities are calibrated, and whether wrong labels are found."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks.common import Table, command
from benchmarks.eurosat import TASKS, make_task
from sentinel_cls.runtime.files import read_csv


def run(options: Namespace, scratch: Path) -> Table:
    header = ("Task", "Calibration error", "Flipped labels in the top tenth of suspects")
    table = Table(
        "Calibration on clean labels, and suspects with 5% of training labels flipped", header
    )
    for task in TASKS:
        clean, noisy = (
            command(
                "run",
                scratch,
                "--data",
                make_task(options.eurosat, task, scratch / f"{task}{share}", share),
            )
            for share in (0, 0.05)
        )
        suspects = read_csv(Path(noisy.result["suspects"]))
        flipped = np.array(
            [Path(r["path"]).name.startswith(task) != (r["label"] == "1") for r in suspects]
        )
        found, error = flipped[: len(flipped) // 10].sum(), clean.result["calibration_error"]
        table.add(task, f"{error:.3f}", f"{found} of {flipped.sum()}")
        table.metrics |= {
            f"{task}/calibration_error": error,
            f"{task}/found": found / flipped.sum(),
        }
    return table
