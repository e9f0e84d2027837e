"""Every stage at 2,700 and at 27,000 chips of 64 x 64 x 13, with a small network."""

import shutil
from argparse import Namespace
from pathlib import Path

from benchmarks.common import Table, command
from benchmarks.copies import POSITIVE, repeat_chips

# A small network, so that what is measured is the pipeline around it.
_SETTINGS = f"{POSITIVE} model.stages=2 model.input_size=64 train.epochs=1"


def run(options: Namespace, scratch: Path) -> Table:
    measured = []
    for chips in (2_700, 27_000):
        folder, workdir = scratch / "chips", scratch / "work"
        repeat_chips(options.multispectral, folder, chips)
        stages = {
            name: command(name, workdir, "--data", folder, "--set", _SETTINGS)
            for name in ("ingest", "train", "evaluate")
        }
        measured.append(
            stages | {"predict": command("predict", workdir, folder, "--out", scratch / "p.csv")}
        )
        shutil.rmtree(folder)
        shutil.rmtree(workdir)
    table = Table("From 2,700 to 27,000 chips", ("Stage", "Seconds", "Growth", "Peak MB", "Growth"))
    for name, small in measured[0].items():
        large = measured[1][name]
        time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
        seconds = f"{small.seconds:.0f} to {large.seconds:.0f}"
        table.add(
            name,
            seconds,
            f"{time:.1f}x",
            f"{small.megabytes:.0f} to {large.megabytes:.0f}",
            f"{memory:.1f}x",
        )
        table.metrics |= {f"{name}/time_growth": time, f"{name}/memory_growth": memory}
    return table
