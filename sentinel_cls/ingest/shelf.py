"""The caches of a work directory: finding the right one, listing and removing them."""

import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sentinel_cls import console
from sentinel_cls.config import Config
from sentinel_cls.errors import StoreError, did_you_mean
from sentinel_cls.ingest.cache import MANIFEST, Cache
from sentinel_cls.runs import Run, all_runs
from sentinel_cls.settings import flatten
from sentinel_cls.storage import output_folder


def cache_root(workdir: Path) -> Path:
    return workdir / "cache"


def lock_caches(workdir: Path) -> FileLock:
    """Held, and to be released by the caller: one process writes at a time."""
    lock = FileLock(output_folder(cache_root(workdir)) / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        console.say("Waiting for another ingest in this work directory to finish")
        lock.acquire()
    return lock


def mark_used(cache: Cache) -> None:
    (cache.path / MANIFEST).touch()


def caches(workdir: Path) -> list[Cache]:
    """Those that open, the latest ingested first."""
    found = []
    for manifest in cache_root(workdir).glob(f"[!.]*/{MANIFEST}"):
        with suppress(StoreError):
            found.append((manifest.stat().st_mtime_ns, Cache.open(manifest.parent)))
    return [cache for _, cache in sorted(found, key=lambda pair: -pair[0])]


def data_settings(config: Config, *, only_given: bool = False) -> dict[str, Any]:
    dump = config.model_dump(mode="json", include={"data", "split"}, exclude_unset=only_given)
    return flatten(dump)


def agrees(cache: Cache, config: Config) -> bool:
    """Whether the cache was made with every data setting that the user gave."""
    asked = data_settings(config, only_given=True)
    return all(cache.manifest.settings.get(key) == value for key, value in asked.items())


def find_cache(config: Config) -> Cache:
    """The latest cache that agrees with the data settings given."""
    candidates = [cache for cache in caches(config.workdir) if not cache.manifest.test_only]
    if not candidates:
        broken = any(cache_root(config.workdir).glob("[!.]*"))
        raise StoreError(
            f"There is no {'usable ' if broken else ''}cache in {config.workdir}. "
            "Run ingest first: `make ingest` or `sentinel-cls ingest`."
        )
    for cache in candidates:
        if agrees(cache, config):
            return cache.verified()
    asked, had = data_settings(config, only_given=True), candidates[0].manifest.settings
    other = ", ".join(f"{key}={value}" for key, value in asked.items() if had.get(key) != value)
    raise StoreError(f"No cache was made with {other}. Run ingest with the same settings first.")


def remove_caches(workdir: Path, names: list[str]) -> None:
    lock = lock_caches(workdir)
    try:
        known = [path.name for path in cache_root(workdir).glob("[!.]*") if path.is_dir()]
        for name in names:
            if name not in known:
                raise StoreError(
                    f"There is no cache {name!r}.{did_you_mean(name, known)} "
                    "`sentinel-cls cache` lists them."
                )
        for name in names:
            shutil.rmtree(cache_root(workdir) / name)
    finally:
        lock.release()


def with_fingerprint(workdir: Path, fingerprint: str) -> Cache | None:
    """A cache with exactly these chips, labels and splits, whatever it is called."""
    return next((c for c in caches(workdir) if c.manifest.fingerprint == fingerprint), None)


def cache_of(run: Run) -> Cache:
    """The cache that a run was trained on, split as it was for that run."""
    record = run.record
    same = [
        cache for cache in caches(run.workdir) if cache.manifest.fingerprint == record.fingerprint
    ]
    if not same:
        raise StoreError(
            f"The cache that this run was trained on, {record.cache}, is missing or damaged. "
            "Run ingest with the run's data and settings to rebuild it."
        )
    return in_fold(
        min(same, key=lambda cache: cache.path.name != record.cache).verified(), record.fold
    )


def in_fold(cache: Cache, fold: tuple[int, int] | None) -> Cache:
    if fold is None:
        return cache
    from sentinel_cls.ingest.splits import fold_splits

    return cache.with_splits(fold_splits(cache, *fold))


def listing(workdir: Path) -> list[dict[str, Any]]:
    """Every cache folder, damaged ones too, with the runs that need it."""
    opened = {cache.path: cache.manifest for cache in caches(workdir)}
    runs = Counter(run.record.cache for run in all_runs(workdir))
    folders = [path for path in cache_root(workdir).glob("[!.]*") if path.is_dir()]
    return [
        {
            "name": path.name,
            "bytes": sum(file.stat().st_size for file in path.iterdir()),
            "chips": opened[path].chips if path in opened else None,
            "positive": opened[path].positive if path in opened else (),
            "runs": runs[path.name],
        }
        for path in dict.fromkeys([*opened, *folders])
    ]
