import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests import make
from tests.conftest import Project


@pytest.fixture(scope="session")
def harbours(ingested, tmp_path_factory, worker_id):
    """A trained and evaluated detector, once for all of pytest's workers. Only to be read."""
    shared = tmp_path_factory.getbasetemp()
    saved = (shared if worker_id == "master" else shared.parent) / "harbours.pickle"
    with FileLock(saved.with_suffix(".lock")):
        if not saved.exists():
            folder = tmp_path_factory.mktemp("harbours")
            project, boxes = (
                Project(ingested).copy(folder / "work"),
                make.harbours(folder / "scenes"),
            )
            cache = project.cache(folder / "scenes", {"data.unlabelled": "negative"})
            trained = project.train(make.DETECTOR)
            made = SimpleNamespace(
                project=project, scenes=folder / "scenes", boxes=boxes, train=trained
            )
            made.evaluate = project.evaluate()
            made.test = sorted({Path(path) for path in cache.column("path")[cache.indices("test")]})
            saved.write_bytes(pickle.dumps(made))
    return pickle.loads(saved.read_bytes())
