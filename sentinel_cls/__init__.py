"""From Sentinel-2 imagery and yes/no labels to a binary classifier and a map."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# These libraries call home unless told otherwise, and read the switch when they are imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from sentinel_cls.errors import SentinelError
    from sentinel_cls.evaluate.stage import run_evaluate
    from sentinel_cls.export.stage import run_export
    from sentinel_cls.imagery.image import read
    from sentinel_cls.ingest.stage import run_ingest
    from sentinel_cls.predict.loading import load
    from sentinel_cls.settings import load_config
    from sentinel_cls.sweep.stage import run_sweep
    from sentinel_cls.train.stage import run_train

__all__ = [
    "SentinelError",
    "load",
    "load_config",
    "read",
    "run_evaluate",
    "run_export",
    "run_ingest",
    "run_sweep",
    "run_train",
]

# Imported on first use: torch and MLflow take seconds, and most callers need only one name.
_MODULES = {
    "SentinelError": "errors",
    "load": "predict.loading",
    "load_config": "settings",
    "read": "imagery.image",
    "run_evaluate": "evaluate.stage",
    "run_export": "export.stage",
    "run_ingest": "ingest.stage",
    "run_sweep": "sweep.stage",
    "run_train": "train.stage",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
