from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import planetary_computer
import pytest

import sentinel_cls
from sentinel_cls.catalog import assets, recipe, search
from tests import make, stac


@dataclass
class Job:
    """A server, a label file and a work directory."""

    server: stac.Server
    folder: Path

    def label(self, *features):
        """Each is a geometry in UTM, or that and its properties. Classes alternate."""
        pairs = [feature if isinstance(feature, tuple) else (feature, {}) for feature in features]
        rows = [(g, {"label": ("yes", "no")[n % 2]} | more) for n, (g, more) in enumerate(pairs)]
        return make.geojson(self.folder / "mines é.geojson", rows)

    def settings(self, more=None):
        usual = {
            "fetch.catalog": self.server.url,
            "fetch.dates": "2024-06-01/2024-09-30",
            "fetch.bands": ["B04", "B11"],
            "data.labels": str(self.folder / "mines é.geojson"),
        }
        return {key: value for key, value in (usual | (more or {})).items() if value is not None}

    def config(self, more=None):
        return sentinel_cls.load_config(None, self.settings(more), workdir=self.folder / "work")

    def fetch(self, more=None):
        assert self.config(more).fetch.catalog.startswith("http://127.0.0.1:")
        return sentinel_cls.run_fetch(self.config(more))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server. Short names and the token service all lead to it, and retries are quick."""
    monkeypatch.setitem(assets.GDAL, "GDAL_HTTP_RETRY_DELAY", "0.01")
    monkeypatch.setattr(assets, "PAUSES", [0] * len(assets.PAUSES))
    monkeypatch.setattr(search.RETRY, "backoff_factor", 0)
    with ExitStack() as cleanup:

        def start(*arguments, **options):
            server = cleanup.enter_context(stac.Server(*arguments, **options))
            for name in recipe.CATALOGS:
                monkeypatch.setitem(recipe.CATALOGS, name, f"{server.url}/{name}")
            settings = planetary_computer.settings.Settings.get()
            monkeypatch.setattr(settings, "sas_url", f"{server.url}/token")
            monkeypatch.setattr(planetary_computer.sas, "BLOB_STORAGE_DOMAIN", server.url[7:])
            return Job(server, tmp_path)

        yield start


@pytest.fixture
def job(serve):
    """Three dates over one small tile, and two points on it."""
    job = serve()
    for n in range(3):
        job.server.add(f"item{n}", f"2024-07-0{n + 1}T10:00:00Z", stac.layers(n, clouds=0.1))
    job.label(make.point(50, 50), make.point(200, 180))
    return job
