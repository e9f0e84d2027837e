import html
import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest

import sentinel_cls
from sentinel_cls.errors import StoreError
from sentinel_cls.workspace.mlflow_store import Store
from sentinel_cls.workspace.mlflow_ui import save_view
from sentinel_cls.workspace.recorder import RunRecorder
from sentinel_cls.workspace.tracking import Tracker
from tests import make


def test_one_run_holds_training_evaluation_and_export(finished):
    client, run_id = finished.project.mlflow, finished.train.run_id
    run = client.get_run(run_id)
    assert run.info.run_name.startswith("#1 mes_données") and run.info.status == "FINISHED"
    assert {
        "train.lr": "0.003",
        "data.chips": "120",
        "split.seed": "0",
    }.items() <= run.data.params.items()
    assert (
        run.data.params["data.fingerprint"]
        == sentinel_cls.load(finished.train.model).spec.fingerprint
    )
    commit = subprocess.run(
        ["git", "rev-parse", "HEAD"], capture_output=True, text=True
    ).stdout.strip()
    assert run.data.tags.get("mlflow.source.git.commit", "") == commit
    assert {
        "images_per_second",
        "test_f1",
        "export/int8/chips_per_second",
    } <= run.data.metrics.keys()
    assert [point.step for point in client.get_metric_history(run_id, "val_loss")] == list(
        range(1, 9)
    )
    files = {
        file.path
        for folder in ("evaluation", "export")
        for file in client.list_artifacts(run_id, folder)
    }
    assert {
        "evaluation/report.html",
        "evaluation/pr_curve.png",
        "export/speed_accuracy.png",
        "export/model_card.md",
    } <= files
    description = html.unescape(run.data.tags["mlflow.note.content"])
    assert description.startswith(f"{finished.evaluate.verdict[0]} [Open the report]")


def test_a_moved_work_directory_goes_on(project, tmp_path):
    run_id = project.train().run_id
    project.workdir, old = project.workdir.rename(tmp_path / "moved"), project.workdir
    project.evaluate()
    assert sentinel_cls.load(f"runs:/{run_id}/model", workdir=project.workdir).spec.run_id == run_id
    assert project.mlflow.list_artifacts(run_id, "evaluation") and not old.exists()


def test_a_deleted_experiment_does_not_block_training(project):
    project.mlflow.delete_experiment("1")
    assert project.mlflow.get_run(project.train().run_id).info.experiment_id == "2"


def test_an_unreachable_server_stops_training_at_the_start(project, port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(StoreError, match="MLFLOW_TRACKING_URI"):
        project.train()


def test_the_ui_serves_and_a_server_that_goes_away_loses_no_model(
    project, port, monkeypatch, wait_until, capsys, command
):
    server = make.start("ui", "--workdir", project.workdir, "--port", port, start_new_session=True)
    try:
        wait_until(lambda: make.answers(port, ""), server)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert f"127.0.0.1:{port}/#/experiments/1/runs?" in command("ui").out
        monkeypatch.setattr(
            RunRecorder,
            "epoch",
            lambda _, __, epoch, ___: epoch == 2 and os.killpg(server.pid, signal.SIGKILL),
        )
        result = project.train()
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()
    assert capsys.readouterr().err.count("Going on without it") == 1
    assert sentinel_cls.load(workdir=project.workdir).spec.run_id == result.run_id
    assert project.mlflow.get_run(result.run_id).info.status == "RUNNING"


def test_a_run_names_its_data_and_the_list_ranks_runs_on_each(project, chips):
    first = project.train({"train.epochs": 1}).run_id
    project.train({"train.epochs": 2})
    cache = project.cache(chips, {"data.positive": "no", "data.name": "bare"})
    run = project.mlflow.get_run(project.train({"train.epochs": 1, "train.seed": 5}).run_id)
    (logged,) = run.inputs.dataset_inputs
    assert logged.dataset.name == "mes_données: bare" and run.data.tags["task"] == "bare"
    assert logged.dataset.digest == cache.manifest.fingerprint
    assert (
        f"{run.data.metrics['best_val_average_precision']:.3f}"
        in run.data.tags["mlflow.note.content"]
    )

    project.mlflow.log_metric(first, "test_average_precision", 0.123456)  # as an earlier release
    address = save_view(Store.of(project.workdir))
    assert address.startswith("#/experiments/1/runs?workflowType=machine_learning&")
    tag = f"mlflow.sharedViewState.{address.rpartition('=')[2]}"
    view = json.loads(json.loads(project.mlflow.get_experiment("1").tags[tag])["state"])
    assert view["orderByKey"] == "metrics.`test_ap`"
    assert project.mlflow.get_run(first).data.metrics["test_ap"] == 0.1235
    project.mlflow.log_metric(first, "map_f1", 0.5)
    save_view(Store.of(project.workdir))
    assert 'orderByKey\\": \\"metrics.`map_f1`' in project.mlflow.get_experiment("1").tags[tag]
    # The seed differs only between data sets.
    assert [c for c in view["selectedColumns"] if "params" in c] == ["params.`train.epochs`"]


def test_a_description_keeps_names_as_text_and_spares_the_users_own(project):
    def describe(text):
        with Tracker(project.workdir, run_id) as tracker:
            tracker.describe([text], "evaluation é/report.html")
        return project.mlflow.get_run(run_id).data.tags["mlflow.note.content"]

    run_id, name = project.mlflow.create_run("1").info.run_id, "<b>*a*</b> [b](http://c)"
    describe("first")
    text, link = describe(name).split(" [Open the report]")
    assert html.unescape(text) == name and not set(text) & set("<*[:")
    assert f"/runs/{run_id}/artifacts/evaluation%20%C3%A9/report.html" in link
    project.mlflow.set_tag(run_id, "mlflow.note.content", "mine")
    assert describe("third") == "mine"


@pytest.mark.parametrize("name", ["model", "int8"])
def test_a_logged_model_has_a_signature_and_runs_its_example(finished, chips, monkeypatch, name):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{finished.project.workdir}/mlflow.db")
    model = mlflow.pyfunc.load_model(f"runs:/{finished.train.run_id}/{name}")
    assert model.metadata.signature.inputs.inputs[0].shape == (-1, 4, -1, -1)
    assert model.metadata.signature.outputs.inputs[0].shape == (-1,)
    example = model.input_example
    assert example.dtype == np.float32 and 0 < model.predict(example)[0] < 1
    assert model.predict(example.astype(float)) == model.predict(example)
    assert model.predict([str(chips / "yes/chip_0.tif")])["label"][0] == 1


def test_the_experiment_may_be_named_by_its_id(project, monkeypatch):
    other = project.mlflow.create_experiment("other", (project.workdir / "other").as_uri())
    for number in (other, "0"):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", number)
        with Tracker(project.workdir) as tracker:
            assert project.mlflow.get_run(tracker.start("a", {})).info.experiment_id == number
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "other")
    with pytest.raises(StoreError, match="Unset one of them"):
        project.train()
    for number in ("77", "seven"):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", number)
        with pytest.raises(StoreError, match=f"^MLFLOW_EXPERIMENT_ID is {number}, but"):
            project.train()


def test_the_registry_may_be_elsewhere(trained, finished, project, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{project.workdir}/mlflow.db")
    with Tracker(trained.workdir, finished.train.run_id) as tracker:
        tracker.register("int8", "shared", ["best"])
    assert [model.name for model in project.mlflow.search_registered_models()] == ["shared"]
    assert [model.name for model in trained.mlflow.search_registered_models()] == ["sentinel_cls"]
    for workdir in (trained.workdir, tmp_path):
        assert sentinel_cls.load("models:/shared@best", workdir=workdir).spec.variant == "int8"
    assert not (tmp_path / "mlflow.db").exists()


def test_a_new_database_is_what_mlflow_would_make(project, tmp_path):
    import mlflow

    def schema(folder):
        with closing(sqlite3.connect(folder / "mlflow.db")) as database:
            statements = database.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL")
            # Constraints come in no fixed order.
            return {name: sorted(re.findall(r"\w+", sql)) for name, sql in statements}

    mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").search_experiments()
    assert schema(project.workdir) == schema(tmp_path)
    assert not list(project.workdir.glob("mlflow.db.before*"))
