"""The benchmark tasks: one class of EuroSAT RGB against the rest."""

import csv
from pathlib import Path

import numpy as np

from sentinel_cls import load
from sentinel_cls.evaluation.baseline import tree_probabilities
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.runtime.files import write_csv
from sentinel_cls.workspace.workspace import Workspace

TASKS = ("Highway", "PermanentCrop", "River")
# Positive and negative chips: 993, 249 and 1,500 in all, a fifth of them positive.
SIZES = {"train": (199, 794), "val": (50, 199), "test": (300, 1200)}


def make_task(
    eurosat: Path,
    task: str,
    folder: Path,
    flipped: float = 0,
    sizes: dict[str, tuple[int, int]] = SIZES,
) -> Path:
    """Link the task's chips into `folder`, with a table of their labels and splits.

    `flipped` is the share of training labels to make wrong.
    """
    # Every third chip, so that the full set and the sample of it give the same tasks.
    files = [f for f in eurosat.glob("*/*.jpg") if int(f.stem.rpartition("_")[2]) % 3 == 0]
    files.sort(key=str)
    rng = np.random.default_rng(0)
    is_task = np.array([file.parent.name == task for file in files], bool)
    rows = []
    for side, label in enumerate((1, 0)):
        pool = rng.permutation(np.flatnonzero(is_task == label)).tolist()
        if len(pool) < sum(size[side] for size in sizes.values()):
            raise SystemExit(f"{eurosat} is not EuroSAT RGB: it needs ten class folders of JPEGs.")
        for split, size in sizes.items():
            rows += [[files[index], label, split] for index in pool[: size[side]]]
            pool = pool[size[side] :]
    training = [row for row in rows if row[2] == "train"]
    for index in rng.choice(len(training), round(flipped * len(training)), replace=False):
        training[index][1] = 1 - training[index][1]
    folder.mkdir(parents=True)
    for file, _, _ in rows:
        (folder / file.name).symlink_to(file.resolve())
    write_csv(folder / "labels.csv", ("file", "label", "split"), ([f.name, *r] for f, *r in rows))
    return folder


def read_task(folder: Path, split: str) -> list[tuple[Path, int]]:
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    return [(folder / row["file"], int(row["label"])) for row in rows]


def test_precision(workdir: Path) -> float:
    """The latest model's test AP, without the rest of an evaluation."""

    run = Workspace(workdir).trained_run()
    cache = Workspace(workdir).cache_of(run)
    rows = cache.indices("test")
    return average_precision(cache.labels[rows], load(run.model).score_cache(cache, rows))


def trees_precision(workdir: Path) -> float:
    """The test AP of the report's extra trees, on the latest run's data."""
    cache = Workspace(workdir).cache_of(Workspace(workdir).trained_run())
    rows = cache.indices("test")
    return average_precision(
        cache.labels[rows], tree_probabilities(cache, cache.manifest.bands, rows)
    )
