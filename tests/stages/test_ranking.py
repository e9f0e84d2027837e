import json
import shutil

import pytest

from sentinel_cls.errors import StoreError
from sentinel_cls.stages.compare import rank_runs


def test_runs_are_ranked_among_those_that_share_their_test_chips(trained, finished, chips):
    weak = {"train.epochs": 1, "train.lr": 1e-9}
    trained.ingest(chips, {"data.keep_bands": ["B02", "B03"]})  # another cache, the same chips
    second = trained.train(weak).run_id
    other = trained.ingest(chips, {"data.positive": "no"}).cache
    third = trained.train(weak).run_id

    shared, alone = rank_runs(trained.workdir).rankings
    assert [run.run_id for run in shared.runs] == [finished.train.run_id, second]
    assert [run.run_id for run in alone.runs] == [third] and alone.data.endswith(": no")
    scores = [run.test["average_precision"].value for run in shared.runs]
    assert scores[0] == finished.evaluate.test["average_precision"] > scores[1]

    for run_id, f1 in ((finished.train.run_id, 0.2), (second, 0.6)):
        file = trained.workdir / "runs" / run_id / "evaluation/scores.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps({"map": {"f1": f1}}))
    shutil.rmtree(other)
    result = rank_runs(trained.workdir)
    assert len(result.rankings) == 1 and "is missing" in result.left_out[third]
    assert [run.map_f1 for run in result.rankings[0].runs] == [0.6, 0.2]


def test_with_no_run_there_is_nothing_to_rank(project):
    with pytest.raises(StoreError, match="Run train first"):
        rank_runs(project.workdir)
