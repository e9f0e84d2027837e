"""Runs benchmarks, prints their tables, and logs them to MLflow. Run nothing else meanwhile."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

import sentinel_cls.training  # noqa: F401  (before torch, as in `make train`: it turns on huge pages)

NAMES = (
    "training",
    "ablation",
    "techniques",
    "ingest",
    "bands",
    "export",
    "trust",
    "scan",
    "scale",
    "growth",
    "fetch",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; default: the first two")
parser.add_argument("--eurosat", type=Path, help="EuroSAT RGB: ten class folders of JPEGs")
parser.add_argument("--multispectral", type=Path, help="EuroSAT with all bands, or a part of it")
parser.add_argument("--workdir", type=Path, default=Path(), help="where mlflow.db is")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--whole", action="store_true", help="also run the plain recipe to its end")
options = parser.parse_args()

if samples := os.environ.get("SENTINEL_CLS_SAMPLES"):
    options.eurosat = options.eurosat or Path(samples, "eurosat_rgb")
    options.multispectral = options.multispectral or Path(samples, "eurosat_ms")
names = ["ablation" if name == "ladder" else name for name in options.names] or NAMES[:2]
for name in names:
    if name not in NAMES:
        parser.error(f"there is no benchmark {name}; choose from {', '.join(NAMES)}")
    if name in ("training", "techniques", "export", "trust") and not options.eurosat:
        parser.error(f"{name} needs EuroSAT RGB: make bench DATA=folder, or --eurosat")
    if name in ("ingest", "bands", "scale") and not options.multispectral:
        parser.error(f"{name} needs EuroSAT with all bands: --multispectral folder")
for name in names:
    with tempfile.TemporaryDirectory() as scratch:
        table = import_module(f"benchmarks.{name}").run(options, Path(scratch))
        table.publish(name, options.workdir.resolve(), Path(scratch))
