"""All 13 bands against RGB alone, with default settings."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import sentinel_cls
from benchmarks.common import Table
from benchmarks.eurosat import test_precision
from sentinel_cls.runtime.files import write_csv


def run(options: Namespace, scratch: Path) -> Table:
    chips = options.multispectral
    tasks = {
        "River or SeaLake": (chips, {"data.positive": ["River", "SeaLake"]}),
        "Highway, Industrial or Residential": (
            chips,
            {"data.positive": ["Highway", "Industrial", "Residential"]},
        ),
        "AnnualCrop or PermanentCrop": (chips, {"data.positive": ["AnnualCrop", "PermanentCrop"]}),
        "moist canopy (by B8A and B11)": (chips, {"data.labels": _moisture_labels(chips, scratch)}),
        "the demo's salt marsh": (None, {}),
    }
    table = Table(
        f"Test AP, the mean of {options.seeds} splits and seeds", ("Task", "RGB", "13 bands")
    )
    for number, (task, (data, settings)) in enumerate(tasks.items()):
        scores = np.zeros((options.seeds, 2))
        for seed, side in np.ndindex(scores.shape):
            chosen = {
                "train.seed": seed,
                "split.seed": seed,
                "model.bands": ("B02,B03,B04", None)[side],
            }
            config = sentinel_cls.load_config(
                settings=settings | chosen, data=data, workdir=scratch
            )
            sentinel_cls.run_ingest(config)
            sentinel_cls.run_train(config)
            scores[seed, side] = test_precision(scratch)
        rgb, everything = scores.mean(axis=0)
        table.add(task, f"{rgb:.3f}", f"{everything:.3f}")
        table.metrics |= {f"task_{number}/rgb": rgb, f"task_{number}/all_bands": everything}
    return table


def _moisture_labels(folder: Path, scratch: Path) -> Path:
    """A task whose answer lies in the infrared by construction: the moistest third by NDMI."""
    files, moisture = sorted(folder.glob("*/*.tif")), []
    for file in files:
        image = sentinel_cls.read(file)
        nir, swir = (np.nanmean(image.reflectance[image.bands.index(b)]) for b in ("B8A", "B11"))
        moisture.append((nir - swir) / (nir + swir))
    labels = (np.array(moisture) > np.quantile(moisture, 2 / 3)).astype(int)
    write_csv(
        scratch / "moist.csv", ("file", "label"), zip([f.name for f in files], labels, strict=True)
    )
    return scratch / "moist.csv"
