"""What each training setting costs and buys, changed from the defaults one at a time."""

from argparse import Namespace
from pathlib import Path

from benchmarks.common import Table, command
from benchmarks.eurosat import SIZES, TASKS, make_task, test_precision

_CHANGES = (
    "",
    "train.precision=fp32",
    "model.input_size=64",
    "train.freeze=0",
    "train.freeze=2",
    "model.stages=4",
    "train.stream=true",
    "train.processes=2",
    "train.compile=true",
    "train.batch_size=max",
    "train.batch_size=max train.accumulate=4",
    "train.batch_size=max train.checkpoint_activations=true",
    "train.clip=1",
    "train.optimizer=sgd",
    "train.schedule=cosine",
    "train.schedule=step",
    "train.schedule=exponential",
    "train.schedule=plateau train.patience=1",
    'train.augment=[{name="Rotate",limit=180}]',
)
_RARE = SIZES | {"train": (20, 1980)}


def run(options: Namespace, scratch: Path) -> Table:
    usual = make_task(options.eurosat, TASKS[0], scratch / "usual")
    rare = make_task(options.eurosat, TASKS[0], scratch / "rare", sizes=_RARE)
    trials = [(usual, change) for change in _CHANGES]
    trials += [(rare, f"train.balance={choice}") for choice in ("true", "false")]
    header = ("Settings", "Epochs", "Seconds", "Peak MB", "Test AP")
    table = Table(f"{TASKS[0]}, one seed; train.balance with 1 positive in 100", header)
    for number, (data, change) in enumerate(trials):
        command("ingest", scratch, "--data", data)
        trained = command("train", scratch, "--set", change)
        quality, epochs = test_precision(scratch), trained.result["epochs"]
        cost = f"{trained.seconds:.0f}", f"{trained.megabytes:,.0f}"
        table.add(change or "defaults", epochs, *cost, f"{quality:.3f}")
        table.metrics |= {f"row_{number}/seconds": trained.seconds, f"row_{number}/ap": quality}
    return table
