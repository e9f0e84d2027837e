"""From files on disk to a model: the plain recipe, TorchGeo and ours, as whole processes."""

import shutil
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.common import Table, command, python
from benchmarks.eurosat import TASKS, make_task, test_precision
from sentinel_cls.runtime.console import log

_PLAIN_STEPS = 6
_FAST = Path(__file__).parents[1] / "pipelines" / "fast.toml"


def run(options: Namespace, scratch: Path) -> Table:
    folders = [make_task(options.eurosat, task, scratch / task) for task in TASKS]
    table = Table(
        f"Seconds from files to a model, and test AP (ours: the mean of {options.seeds} seeds)",
        ("Recipe", "Seconds", "Speed-up", *TASKS),
    )
    start = python("benchmarks.plain", folders[0], _PLAIN_STEPS)
    plain = start.seconds + start.result["remaining"]

    def add(key: str, title: str, seconds: float, scores: list[float]) -> None:
        shown = [f"{score:.4f}" for score in scores] + ["not run"] * (len(TASKS) - len(scores))
        table.add(title, f"{seconds:.1f}", f"{plain / seconds:.1f}x", *shown)
        table.metrics |= {f"{key}/seconds": seconds, f"{key}/speed_up": plain / seconds}
        table.metrics |= {f"{key}/{task}": s for task, s in zip(TASKS, scores, strict=False)}

    whole = (
        [python("benchmarks.plain", folders[0]).result["average_precision"]]
        if options.whole
        else []
    )
    add("plain", f"plain recipe (extrapolated from {_PLAIN_STEPS} steps)", plain, whole)
    for key, title, arguments in (
        ("default", "default settings", ()),
        ("fast", "pipelines/fast.toml", ("--config", _FAST)),
    ):
        runs = np.array(
            [[_ours(f, scratch, seed, arguments) for seed in range(options.seeds)] for f in folders]
        )
        add(key, title, runs[..., 0].mean(), runs[..., 1].mean(axis=1).tolist())
    if find_spec("torchgeo"):
        peers = [python("benchmarks.peer", folder) for folder in folders]
        seconds = np.mean([peer.seconds - peer.result["testing"] for peer in peers])
        add(
            "torchgeo",
            "TorchGeo, one seed",
            seconds,
            [p.result["average_precision"] for p in peers],
        )
    else:
        table.add('TorchGeo: pip install ".[peer]"', *["not run"] * 5)
    return table


def _ours(
    folder: Path, scratch: Path, seed: int, arguments: tuple[object, ...]
) -> tuple[float, float]:
    """In an empty work directory, so that the cache and MLflow's database are made anew."""
    workdir = scratch / "work"
    arguments = (*arguments, "--data", folder, "--set", f"train.seed={seed}")
    seconds = sum(command(stage, workdir, *arguments).seconds for stage in ("ingest", "train"))
    score = test_precision(workdir)
    shutil.rmtree(workdir)
    log.info(f"    {folder.name}, seed {seed}: {seconds:.1f} s, AP {score:.4f}")
    return seconds, score
