"""The caches of a work directory: finding the right one, listing and removing them."""

import shutil
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from sentinel_cls.config import Config
from sentinel_cls.errors import StoreError, did_you_mean
from sentinel_cls.ingest.cache import ARRAY, MANIFEST, Cache
from sentinel_cls.locks import exclusive
from sentinel_cls.runs import Run, all_runs
from sentinel_cls.settings import flatten
from sentinel_cls.storage import output_folder


def cache_root(workdir: Path) -> Path:
    return workdir / "cache"


def lock_caches(workdir: Path) -> AbstractContextManager[None]:
    return exclusive(output_folder(cache_root(workdir)))


def mark_used(cache: Cache) -> None:
    (cache.path / MANIFEST).touch()


def _folders(workdir: Path) -> list[Path]:
    """Of all caches, whole or not, the latest ingested first."""
    root = cache_root(workdir)
    dated = {file.parent: file for name in (ARRAY, MANIFEST) for file in root.glob(f"[!.]*/{name}")}
    return sorted(dated, key=lambda folder: -dated[folder].stat().st_mtime_ns)


def caches(workdir: Path) -> list[Cache]:
    """Those that open, the latest ingested first."""
    found = []
    for folder in _folders(workdir):
        with suppress(StoreError):
            found.append(Cache.open(folder))
    return found


def data_settings(config: Config, *, only_given: bool = False) -> dict[str, Any]:
    dump = config.model_dump(mode="json", include={"data", "split"}, exclude_unset=only_given)
    return flatten(dump)


def find_cache(config: Config) -> Cache:
    """The latest cache that was made with every data setting that the user gave."""
    asked, differences = data_settings(config, only_given=True), []
    # A damaged one raises: it may be the one that is meant, and an older one holds other data.
    for cache in map(Cache.open, _folders(config.workdir)):
        if not cache.manifest.test_only:
            had = cache.manifest.settings
            other = [f"{key}={value}" for key, value in asked.items() if had.get(key) != value]
            if not other:
                return cache.verified()
            differences.append(", ".join(other))
    if differences:
        raise StoreError(
            f"No cache was made with {differences[0]}. Run ingest with the same settings first."
        )
    raise StoreError(
        f"There is no cache in {config.workdir}. "
        "Run ingest first: `make ingest` or `sentinel-cls ingest`."
    )


def remove_caches(workdir: Path, names: list[str]) -> None:
    with lock_caches(workdir):
        known = [folder.name for folder in _folders(workdir)]
        for name in names:
            if name not in known:
                raise StoreError(
                    f"There is no cache {name!r}.{did_you_mean(name, known)} "
                    "`sentinel-cls cache` lists them."
                )
        for name in set(names):
            shutil.rmtree(cache_root(workdir) / name)


def with_fingerprint(workdir: Path, fingerprint: str, name: str = "") -> Cache | None:
    """A cache with exactly these chips, labels and splits; of several, the one called `name`."""
    same = (cache for cache in caches(workdir) if cache.manifest.fingerprint == fingerprint)
    return min(same, key=lambda cache: cache.path.name != name, default=None)


def cache_of(run: Run) -> Cache:
    """The cache that a run was trained on, split as it was for that run."""
    record = run.record
    if not (cache := with_fingerprint(run.workdir, record.fingerprint, record.cache)):
        raise StoreError(
            f"The cache that this run was trained on, {record.cache}, is missing or damaged. "
            "Run ingest with the run's data and settings to rebuild it."
        )
    return in_fold(cache.verified(), record.fold)


def in_fold(cache: Cache, fold: tuple[int, int] | None) -> Cache:
    if fold is None:
        return cache
    from sentinel_cls.ingest.splits import fold_splits

    return cache.with_splits(fold_splits(cache, *fold))


def listing(workdir: Path) -> list[dict[str, Any]]:
    """Every cache folder, damaged ones too, with the runs that need it."""
    opened = {cache.path: cache.manifest for cache in caches(workdir)}
    runs = Counter(run.record.cache for run in all_runs(workdir))
    return [
        {
            "name": path.name,
            "bytes": sum(file.stat().st_size for file in path.iterdir()),
            "chips": opened[path].chips if path in opened else None,
            "positive": opened[path].positive if path in opened else (),
            "runs": runs[path.name],
        }
        for path in _folders(workdir)
    ]
