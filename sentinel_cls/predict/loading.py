"""Finds the model that a path, an MLflow address, or nothing at all stands for."""

import tempfile
from pathlib import Path

from sentinel_cls.errors import StoreError
from sentinel_cls.predict.backends import open_backend
from sentinel_cls.predict.classifier import Classifier
from sentinel_cls.runs import find_run
from sentinel_cls.settings import PathLike


def load(model: PathLike | None = None, *, workdir: PathLike | None = None) -> Classifier:
    """Load a trained or exported model.

    `model` is a file, a run's folder, "runs:/ID/model" or "models:/name@alias". With nothing,
    it is the latest trained model of `workdir`, which defaults to the current folder.
    """
    folder = Path(workdir or ".").expanduser().resolve()
    if model is None:
        model = find_run(folder).model
    if str(model).startswith(("runs:/", "models:/")):
        from sentinel_cls.tracking import fetch_model

        with tempfile.TemporaryDirectory() as scratch:
            return Classifier(open_backend(fetch_model(str(model), folder, Path(scratch))))
    path = Path(model).expanduser()
    if path.is_dir():
        path = next(path.glob("data/*.*"), path / "model.safetensors")  # MLflow's layout, or ours
    if not path.is_file():
        raise StoreError(
            f"There is no model at {path}. Give a .safetensors or .onnx file, runs:/ID/model or "
            "models:/name@alias."
        )
    return Classifier(open_backend(path))
