"""From EuroSAT files to a model: the plain recipe, TorchGeo and ours, as whole processes."""

from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import ROOT, Table, files_to_model, python
from benchmarks.eurosat import TASKS, make_task, test_precision

_PLAIN_STEPS = 6


def run(options: Namespace, scratch: Path) -> Table:
    folder, work = make_task(options.eurosat, TASKS[0], scratch / "task"), scratch / "work"
    table = Table(f"{TASKS[0]}, one seed", ("Recipe", "Seconds", "Speed-up", "Test AP"))
    start = python("benchmarks.plain", folder, _PLAIN_STEPS)
    plain = start.seconds + start.result["remaining"]

    def add(title: str, seconds: float, score: float | None) -> None:
        table.add(
            title,
            f"{seconds:.1f}",
            f"{plain / seconds:.1f}x",
            f"{score:.4f}" if score else "not run",
        )
        table.metrics[f"row_{len(table.rows)}/speed_up"] = plain / seconds

    whole = (
        python("benchmarks.plain", folder).result["average_precision"] if options.whole else None
    )
    add(f"plain recipe (extrapolated from {_PLAIN_STEPS} steps)", plain, whole)
    for title, given in (
        ("default settings", ()),
        ("fast.toml", ("--config", ROOT / "pipelines/fast.toml")),
    ):
        add(title, files_to_model(work, "--data", folder, *given), test_precision(work))
    if find_spec("torchgeo"):
        peer = python("benchmarks.peer", folder)
        add("TorchGeo", peer.seconds - peer.result["testing"], peer.result["average_precision"])
    else:
        table.add('TorchGeo: pip install ".[peer]"', *["not run"] * 3)
    return table
