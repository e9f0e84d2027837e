import tomllib

import pytest

import sentinel_cls
from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.runs import find_run
from sentinel_cls.storage import read_csv
from sentinel_cls.sweep import stage
from sentinel_cls.sweep.space import Space
from tests import make


def test_a_grid_survives_a_failure_and_resumes(project, monkeypatch, command):
    settings = make.TINY | {
        "train.epochs": 6,
        "sweep.space": {"train": {"lr": [1e-9, 1e30, 0.003]}},
    }
    train, started = stage.train, []

    def interrupted_once(config, role):
        started.append(config.train.lr)
        if len(started) == 3:
            raise KeyboardInterrupt
        return train(config, role)

    monkeypatch.setattr(stage, "train", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sentinel_cls.run_sweep(project.config(settings))
    result = sentinel_cls.run_sweep(project.config(settings))
    assert started == [1e-9, 1e30, 0.003, 0.003] and result.resumed
    assert "not finite" in result.trials[1].error
    assert tomllib.loads(result.paste) == {"train": {"lr": 0.003}}
    assert find_run(project.workdir).id == result.best_run_id
    children = project.mlflow.search_runs(["1"], f"tags.mlflow.parentRunId = '{result.run_id}'")
    assert sorted(run.info.status for run in children) == ["FAILED", "FINISHED", "FINISHED"]
    assert len(list(project.workdir.glob("cache/*/chips.npy"))) == 1
    assert sentinel_cls.load(f"runs:/{result.best_run_id}/model", workdir=project.workdir).bands


def test_a_trial_that_lost_its_server_is_tried_again(project, monkeypatch):
    config = project.config(make.TINY | {"sweep.space": {"train.lr": [1e-9, 0.003]}})
    train = stage.train

    def server_down(config, role):
        if config.train.lr == 0.003:
            raise StoreError("no server")
        return train(config, role)

    with monkeypatch.context() as patch:
        patch.setattr(stage, "train", server_down)
        assert sentinel_cls.run_sweep(config).best == {"train.lr": 1e-9}
    result = sentinel_cls.run_sweep(config)
    assert result.best == {"train.lr": 0.003}
    project.train()
    sentinel_cls.run_sweep(config)
    assert find_run(project.workdir).id == result.best_run_id


def test_cross_validation_feeds_the_suspects(project, command):
    result = command(
        "sweep", "--workdir", project.workdir, "--json", *make.sets(make.TINY | {"sweep.folds": 3})
    ).json
    (trial,) = result["trials"]
    assert len(trial["run_ids"]) == 3 and trial["spread"] is not None
    held_out = {
        row["path"]: row["probability"] for row in read_csv(find_run(project.workdir).out_of_fold)
    }
    suspects = read_csv(project.evaluate().suspects)
    assert {row["path"]: row["probability"] for row in suspects} == held_out and len(suspects) == 96


def test_optuna_closes_in_and_repeats_itself():
    space = {"train.lr": {"low": 1e-5, "high": 1.0, "log": True}, "model.bands": [["B02"], ["B08"]]}
    search, history = (
        Space(sentinel_cls.load_config(settings={"sweep.space": space, "sweep.trials": 30})),
        [],
    )
    for _ in range(30):
        trial = search.next(history)
        assert trial == search.next(history)
        history.append((trial, float(trial["model.bands"] == ["B08"])))
    assert sum(score for _, score in history[15:]) >= 11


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
