import tomllib

import pytest

import sentinel_cls
from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.runtime.files import read_csv
from sentinel_cls.sweep import search
from sentinel_cls.sweep.space import Space
from sentinel_cls.sweep.study import Study
from sentinel_cls.workspace.workspace import Workspace
from tests import make


def test_a_grid_survives_a_failure_and_resumes(project, monkeypatch, command):
    settings = make.TINY | {
        "train.epochs": 6,
        "sweep.space": {"train": {"lr": [1e-9, 1e30, 0.003]}},
    }
    train, started = search.train, []

    def interrupted_once(config, *arguments):
        started.append(config.train.lr)
        if len(started) == 3:
            raise KeyboardInterrupt
        return train(config, *arguments)

    monkeypatch.setattr(search, "train", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sentinel_cls.run_sweep(project.config(settings))
    result = sentinel_cls.run_sweep(project.config(settings))
    assert started == [1e-9, 1e30, 0.003, 0.003] and result.resumed
    assert "not finite" in result.trials[1].error
    assert tomllib.loads(result.paste) == {"train": {"lr": 0.003}}
    assert Workspace(project.workdir).trained_run().id == result.best_run_id
    children = project.mlflow.search_runs(["1"], f"tags.mlflow.parentRunId = '{result.run_id}'")
    assert sorted(run.info.status for run in children) == ["FAILED", "FINISHED", "FINISHED"]
    assert len(list(project.workdir.glob("cache/*/chips.npy"))) == 1
    assert sentinel_cls.load(f"runs:/{result.best_run_id}/model", workdir=project.workdir).bands


def test_a_trial_that_lost_its_server_is_tried_again(project, monkeypatch):
    config = project.config(make.TINY | {"sweep.space": {"train.lr": [1e-9, 0.003]}})
    train = search.train

    def server_down(config, *arguments):
        if config.train.lr == 0.003:
            raise StoreError("no server")
        return train(config, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(search, "train", server_down)
        assert sentinel_cls.run_sweep(config).best == {"train.lr": 1e-9}
    result = sentinel_cls.run_sweep(config)
    assert result.best == {"train.lr": 0.003}
    project.train()
    sentinel_cls.run_sweep(config)
    assert Workspace(project.workdir).trained_run().id == result.best_run_id


def test_cross_validation_feeds_the_suspects(project, command):
    result = command(
        "sweep", "--workdir", project.workdir, "--json", *make.sets(make.TINY | {"sweep.folds": 3})
    ).json
    (trial,) = result["trials"]
    assert len(trial["run_ids"]) == 3 and trial["spread"] is not None
    held_out = {
        row["path"]: row["probability"]
        for row in read_csv(Workspace(project.workdir).trained_run().out_of_fold)
    }
    suspects = read_csv(project.evaluate().suspects)
    assert {row["path"]: row["probability"] for row in suspects} == held_out and len(suspects) == 96


def explore(file, space, trials, score=lambda settings: 0.5):
    config = sentinel_cls.load_config(settings={"sweep.space": space, "sweep.trials": trials})
    study = Study(file, Space(config), 0)
    for trial in study:
        trial.score = score(trial.settings)
    return study.trials


def test_optuna_closes_in_and_repeats_itself(tmp_path):
    space = {"train.lr": {"low": 1e-5, "high": 1.0, "log": True}, "model.bands": [["B02"], ["B08"]]}
    first, second = (
        explore(tmp_path / name, space, 30, lambda s: float(s["model.bands"] == ["B08"]))
        for name in "ab"
    )
    assert first == second and sum(trial.score for trial in first[15:]) >= 11


def test_no_settings_are_tried_twice(project):
    space = {"train.epochs": {"low": 1, "high": 2}}
    result = sentinel_cls.run_sweep(
        project.config(make.TINY | {"sweep.space": space, "sweep.trials": 3})
    )
    assert sorted(trial.settings["train.epochs"] for trial in result.trials) == [1, 2]


def test_whole_numbers_bound_a_range_of_floats(project):
    space = {"sweep.space": {"train.weight_decay": {"low": 0, "high": 1}}, "sweep.trials": 1}
    result = sentinel_cls.run_sweep(project.config(make.TINY | {"train.epochs": 1} | space))
    assert 0 < result.best["train.weight_decay"] < 1


def test_all_trials_share_one_test_set(project):
    space = {"sweep.space": {"split.seed": [1, 2], "data.size": [8]}, "train.epochs": 1}
    sentinel_cls.run_sweep(project.config(make.TINY | space))
    tables = [read_csv(file) for file in project.workdir.glob("cache/*/chips.csv")]
    tests, vals = (
        {frozenset(row["path"] for row in rows if row["split"] == split) for rows in tables}
        for split in ("test", "val")
    )
    assert (len(tables), len(tests), len(vals)) == (3, 1, 3)


@pytest.mark.parametrize(
    "space",
    [
        {"train.lrr": [1]},
        {"train.lr": [-1]},
        {"train.lr": {"low": 1, "high": 2}},
        {"export.prune": [0.5]},
    ],
)
def test_a_wrong_space_is_refused_at_once(space):
    with pytest.raises(ConfigError, match=next(iter(space))):
        Space(sentinel_cls.load_config(settings={"sweep.space": space}))
