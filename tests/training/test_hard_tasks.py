"""A task that validation finds hard gets a larger input, and an easy one does not."""

import pytest

import sentinel_cls
from sentinel_cls.workspace.recorder import RunRecorder
from tests import make


@pytest.fixture
def settings(project, tmp_path, photo_weights):
    for index in range(40):
        folder = tmp_path / "d" / ("yes" if index % 2 else "no")
        make.chip(folder / f"{index}.tif", index, index % 2, shape=(64, 64))
    project.ingest(tmp_path / "d")
    return {"model.weights": photo_weights, "model.input_size": None, "model.stages": 1}


@pytest.mark.parametrize(("hard", "size"), [(0, 96), (1.01, 128)])
def test_all_members_end_at_the_size_that_the_first_chose(
    project, settings, monkeypatch, hard, size
):
    def stop_after_the_choice(recorder, metrics, number, epochs):
        if number == 3:
            monkeypatch.setattr(RunRecorder, "epoch", epoch)
            raise KeyboardInterrupt

    epoch = RunRecorder.epoch
    monkeypatch.setattr("sentinel_cls.training.loop.HARD", hard)
    monkeypatch.setattr(RunRecorder, "epoch", stop_after_the_choice)
    with pytest.raises(KeyboardInterrupt):
        project.train(settings | {"train.ensemble": 2})
    monkeypatch.setattr("sentinel_cls.training.loop.HARD", 1.01 - hard)  # too late to count
    trained = project.train(settings | {"train.ensemble": 2})
    assert trained.resumed and sentinel_cls.load(trained.model).spec.input_size == size
    assert project.mlflow.get_run(trained.run_id).data.params["model.input_size"] == str(size)
