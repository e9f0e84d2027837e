"""Imports follow the flow of the data, and heavy libraries load only where they work."""

import ast
from pathlib import Path

import pytest

import sentinel_cls
from tests import make

ROOT = Path(sentinel_cls.__file__).parent
FLOW = ["imagery", "ingest", "model", "train", "predict", "evaluate", "export", "sweep"]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("stage", FLOW)
def test_no_stage_imports_a_later_one(stage):
    later = tuple(f"sentinel_cls.{name}" for name in FLOW[FLOW.index(stage) + 1 :])
    assert not [
        (file.name, name)
        for file in (ROOT / stage).glob("*.py")
        for name in imports(file)
        if name.startswith(later)
    ]


def test_only_tracking_talks_to_mlflow():
    assert {
        file.name
        for file in ROOT.rglob("*.py")
        for name in imports(file)
        if name.startswith("mlflow")
    } == {"tracking.py"}


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("cli", {"numpy", "pydantic", "torch"}),
        ("ingest.building ingest.labels ingest.cutting ingest.inspection", {"torch", "mlflow"}),
        ("train.stage train.loop train.prepare", {"rasterio", "mlflow"}),
    ],
)
def test_what_is_not_loaded(modules, absent):
    code = (
        "".join(f"import sentinel_cls.{name}\n" for name in modules.split())
        + "import sys; print(*sys.modules)"
    )
    assert not absent & set(make.python(code).split())


def test_no_library_calls_home():
    code = "import os; os.environ.clear(); import sentinel_cls; print(*sorted(os.environ))"
    assert make.python(code).split() == [
        "HF_HUB_DISABLE_TELEMETRY",
        "MLFLOW_DISABLE_TELEMETRY",
        "NO_ALBUMENTATIONS_UPDATE",
        "ORT_DISABLE_TELEMETRY",
    ]
