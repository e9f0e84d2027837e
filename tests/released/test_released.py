"""What a release promised: its names stay, and what it stored opens."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sentinel_cls
from tests import make, reference

HERE = Path(__file__).parent
FORMATS = sorted(HERE.glob("format_*"))
CHIPS = np.stack([make.numbers(make.FOUR, (8, 8), 0, positive) for positive in (0, 1)]) / 1e4


def test_public_names_are_only_ever_added():
    now = reference.interface()
    for group, names in json.loads((HERE / "interface.json").read_text()).items():
        assert set(names) <= set(now[group]), group
        if group.endswith("()"):  # arguments may be given by position
            assert now[group][: len(names)] == names


def test_the_settings_page_is_current():
    assert reference.PAGE.read_text() == reference.settings_page()


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_models_give_their_old_answers(folder):
    for name, expected in json.loads((folder / "answers.json").read_text()).items():
        tolerance = 0.02 if "int8" in name else 1e-4
        assert sentinel_cls.load(folder / name).predict_array(CHIPS) == pytest.approx(
            expected, abs=tolerance
        )


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_cache_run_and_checkpoint_go_on(folder, project):
    shutil.copytree(folder, project.workdir, dirs_exist_ok=True, copy_function=shutil.copy)
    assert project.evaluate().test["roc_auc"] == 1
    (checkpoint,) = project.workdir.glob("runs/*/checkpoint.safetensors")
    settings = json.loads(checkpoint.with_name("run.json").read_text())["settings"]
    result = sentinel_cls.run_train(project.config(settings))
    assert result.resumed and result.run_id == checkpoint.parent.name


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_model_logged_to_mlflow_loads(folder):
    import mlflow.pyfunc

    expected = json.loads((folder / "answers.json").read_text())["logged"]
    answer = mlflow.pyfunc.load_model(str(folder / "logged")).predict(CHIPS)
    assert answer == pytest.approx(expected, abs=1e-4)
