"""Training and validation labels that the model disbelieves most."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinel_cls.evaluate.findings import predict_rows
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.predict.classifier import Classifier
from sentinel_cls.storage import read_csv


@dataclass(frozen=True)
class Suspects:
    rows: np.ndarray  # the most doubtful first
    probabilities: np.ndarray
    doubt: np.ndarray  # the probability of the other label
    out_of_fold: bool


def find_suspects(model: Classifier, cache: Cache, out_of_fold: Path | None) -> Suspects:
    """Test labels are left out: mending only those that a model disputes would flatter it."""
    rows = cache.indices("train", "val")
    held_out = read_csv(out_of_fold) if out_of_fold and out_of_fold.exists() else None
    if held_out:
        by_chip = {row["digest"]: float(row["probability"]) for row in held_out}
        probabilities = np.array([by_chip[key] for key in cache.column("digest")[rows]])
    else:
        probabilities = predict_rows(model, cache, rows)
    doubt = np.abs(cache.labels[rows] - probabilities)
    order = np.argsort(-doubt, kind="stable")
    return Suspects(rows[order], probabilities[order], doubt[order], bool(held_out))
