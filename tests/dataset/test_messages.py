import pytest

from sentinel_cls.errors import SentinelError
from sentinel_cls.runtime.files import read_csv
from tests import make


def test_an_error_shows_a_few_faults_and_writes_all(tmp_path, empty):
    rows = make.flat_folder(tmp_path / "d", 12) + [(f"gone_{n}.tif", 1) for n in range(500)]
    (tmp_path / "d/t.csv").write_text("\n".join(f"{name},{label}" for name, label in rows))
    with pytest.raises(SentinelError, match=r"(?s)500 inputs.*gone_0.*faults\.csv") as error:
        empty.ingest(tmp_path / "d")
    assert len(str(error.value)) < 600
    assert len(read_csv(empty.workdir / "cache" / "faults.csv")) == 500


def test_ingest_says_why_it_builds_a_new_cache(tmp_path, empty, command, monkeypatch):
    data = make.class_folders(tmp_path / "d", 15)

    def said(*settings):
        return " ".join(
            command("ingest", "--data", data, "--workdir", empty.workdir, *settings).err.split()
        )

    with monkeypatch.context() as earlier:
        earlier.setattr("sentinel_cls.dataset.building.LABELLING_VERSION", 1)
        earlier.setattr("sentinel_cls.workspace.caches.LABELLING_VERSION", 1)
        old = empty.cache(data)
    assert "labels some files differently" in said() and old.verified()
    assert "Not reusing" not in said()
    (data / "no/chip_1.tif").rename(data / "yes/chip_1.tif")
    assert "its labels were touched" in said()
    assert "another data.size" in said("--set", "data.size=8")
