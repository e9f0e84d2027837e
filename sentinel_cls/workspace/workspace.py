"""The work directory. "The latest" is resolved here, once, and stages are handed the result."""

from contextlib import suppress
from pathlib import Path

from sentinel_cls.catalog.folders import other_imagery, under_run
from sentinel_cls.config.loading import data_settings, with_settings
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import StoreError, some
from sentinel_cls.workspace.caches import CacheIndex
from sentinel_cls.workspace.runs import RECORD, Run


class Workspace:
    """The caches and runs of one work directory."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.caches = folder, CacheIndex(folder / "cache")

    def runs(self) -> list[Run]:
        """Those that open."""
        runs = []
        for record in self._records():
            with suppress(StoreError):
                runs.append(Run.open(record.parent))
        return runs

    def run(self, name: str) -> Run:
        """A run, finished or not, by its id, the start of its id, or its name."""
        runs = [run for run in self.runs() if run.id.startswith(name) or run.record.name == name]
        if not runs and (self.folder / "runs" / name).is_dir():
            Run.open(self.folder / "runs" / name)  # says what is wrong with it
        if len(runs) != 1:
            found = f"several runs match: {some(r.id for r in runs)}" if runs else "no run matches"
            raise StoreError(f"For {name!r} in {self.folder}, {found}. Copy an id from `make ui`.")
        return runs[0]

    def trained_run(self, name: str | None = None) -> Run:
        """A run that has a model. With no name, the latest; of a sweep, only the winner counts."""
        if name:
            if not (run := self.run(name)).record.finished:
                raise StoreError(f"Run {run.id} is unfinished. `train --run {run.id}` resumes it.")
            return run
        trained = [run for run in self.runs() if run.record.finished and not run.record.trial]
        latest = max(trained, key=lambda run: run.record.finished or 0, default=None)
        for record in self._records():
            if not latest or record.stat().st_mtime >= (latest.record.finished or 0):
                Run.open(record.parent)  # if a damaged one is the latest, no older one will do
        if not latest:
            raise StoreError(
                f"There is no trained run in {self.folder}. "
                "Run train first: `make train` or `sentinel-cls train`."
            )
        return latest

    def cache_of(self, run: Run, in_fold: bool = True) -> Cache:
        """The cache that a run was trained on, split as it was for that run."""
        record = run.record
        if not (cache := self.caches.with_fingerprint(record.fingerprint, record.cache)):
            raise StoreError(
                f"The cache that this run was trained on, {record.cache}, is missing or damaged. "
                f"`ingest --run {run.id}` rebuilds it, if the data is as it was."
            )
        return with_fold(cache.verified(), record.fold if in_fold else None)

    def training_data(self, config: Config, run: Run | None) -> Cache:
        """The run's own cache, unless data settings are given. With no run, the latest."""
        if run is None:
            return self.caches.latest(config)
        own = self.caches.with_fingerprint(run.record.fingerprint, run.record.cache)
        recipe = own.manifest.fetch if own else None
        if not (data_settings(config, only_given=True) or other_imagery(config, recipe)):
            return self.cache_of(run, in_fold=False)
        config = under_run(config, run.record.settings)
        # Every data setting counts, so that none is filled in from another ingest.
        return self.caches.latest(with_settings(config, data_settings(config)))

    def _records(self) -> list[Path]:
        return sorted((self.folder / "runs").glob(f"*/{RECORD}"))


def with_fold(cache: Cache, fold: tuple[int, int] | None) -> Cache:
    if fold is None:
        return cache
    from sentinel_cls.dataset.splits import fold_splits  # slow to import, and seldom needed

    return cache.with_splits(fold_splits(cache, *fold))
