"""The ingest stage: config -> cache."""

import re
from dataclasses import dataclass
from pathlib import Path

from sentinel_cls import console
from sentinel_cls.config import Config
from sentinel_cls.errors import StoreError, some
from sentinel_cls.ingest import shelf
from sentinel_cls.ingest.cache import FORMAT, SKIPPED, Cache
from sentinel_cls.ingest.inputs import Inputs, resolve_data
from sentinel_cls.ingest.samples import Fit
from sentinel_cls.settings import load_config
from sentinel_cls.storage import atomic, digest, read_csv


@dataclass(frozen=True)
class IngestResult:
    chips: int
    positives: int
    skipped: int
    bands: tuple[str, ...]
    splits: dict[str, int]
    split_by: str
    size: int
    reused: bool
    decoded: int  # chips read from their files; the others came from an earlier cache
    fingerprint: str
    cache: Path


def run_ingest(config: Config) -> IngestResult:
    """Turn imagery and labels into a cache, or find that it is there already."""
    cache, decoded = ingest(config)
    return IngestResult(
        **cache.manifest.model_dump(include=set(IngestResult.__annotations__)),
        reused=decoded is None,
        decoded=decoded or 0,
        cache=cache.path,
    )


def ingest(config: Config, fit: Fit | None = None) -> tuple[Cache, int | None]:
    """The cache, and how many chips were decoded for it: None if it was reused whole."""
    data = resolve_data(config)
    assert data.path
    with shelf.lock_caches(config.workdir):
        if data.url and data.checksum and not config.data.path and not data.path.exists():
            from sentinel_cls.ingest.download import download

            download(data.url, data.checksum, data.path)
        inputs = Inputs(data, config.split.test_region)
        key = digest(FORMAT, shelf.data_settings(config), inputs.signature, fit)
        path = shelf.cache_root(config.workdir) / f"{data_name(config)}-{key[:10]}"
        decoded = None
        if not _is_usable(path):
            decoded = _build(config, inputs, path, fit)
        cache = Cache.open(path)
        shelf.mark_used(cache)
    _report(cache)
    return cache, decoded


def data_name(config: Config) -> str:
    source = config.data.path or Path(config.data.url or "demo")
    return re.sub(r"[^\w-]+", "_", source.stem)[:40] or "data"


def current_cache(config: Config) -> Cache:
    """The cache to train on. Raises if its files have changed since."""
    cache = shelf.find_cache(config)
    made_with = load_config(settings=cache.manifest.settings, workdir=config.workdir)
    data = resolve_data(made_with)
    assert data.path
    # A cache is enough to train on: it may have been copied to a server without its files.
    sources = [data.path, *(file for file in data.labels or () if file.is_absolute())]
    present = all(source.exists() for source in sources)
    if present and Inputs(data, made_with.split.test_region).signature != cache.manifest.signature:
        raise StoreError(f"{data.path} or its labels changed after ingest. Run ingest again.")
    return cache


def _is_usable(path: Path) -> bool:
    try:
        return path.exists() and bool(Cache.open(path).verified())
    except StoreError:
        console.warn(f"The cache {path} is damaged, and is built again")
        return False


def _build(config: Config, inputs: Inputs, path: Path, fit: Fit | None) -> int:
    # Imported late: reusing a cache needs none of the decoders.
    from sentinel_cls.ingest.building import Builder
    from sentinel_cls.ingest.labels import collect

    settings = shelf.data_settings(config)
    earlier = [
        cache
        for cache in shelf.caches(config.workdir)
        if all(cache.manifest.settings[key] == settings[key] for key in ("data.path", "data.url"))
    ]
    builder = Builder(config, inputs, collect(inputs, fit and fit.chip_metres), earlier, fit)
    with atomic(path) as folder:
        builder.build(folder)
    return builder.decoded


def _report(cache: Cache) -> None:
    for note in cache.manifest.notes:
        note.tell()
    if cache.manifest.skipped:
        names: dict[str, list[str]] = {}
        for row in read_csv(cache.path / SKIPPED):
            names.setdefault(row["reason"], []).append(row["name"])
        for reason, those in list(names.items())[:20]:
            console.warn(f"{len(those)} left out: {some(those, 5)}: {reason}")
        console.say(f"All that was left out is listed in {cache.path / SKIPPED}")
