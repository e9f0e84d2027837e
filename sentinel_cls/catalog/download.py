"""Fetches sites, many reads at a time.

A COG is served in whole blocks, of a megabyte or so. So the sites are cut along the blocks' edges,
and all that lies in one block is read together: no block is fetched twice.
"""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import rasterio
import shapely

from sentinel_cls.bands import SCL
from sentinel_cls.catalog.assets import AssetError, AssetReader
from sentinel_cls.catalog.composite import Composite, Compositor, clearest
from sentinel_cls.catalog.items import Item, acquisitions, tile_cloud
from sentinel_cls.catalog.recipe import Recipe
from sentinel_cls.catalog.scenes import Outcome, SceneFile, Source
from sentinel_cls.catalog.search import Catalog, over
from sentinel_cls.catalog.sites import METRES, Site, as_box, as_window, cut
from sentinel_cls.errors import CatalogError, StoreError, counted
from sentinel_cls.geo.grid import Window
from sentinel_cls.runtime import console
from sentinel_cls.runtime.console import log

READS = 48  # at a time: they mostly wait
_BATCHES = 24  # at a time, where they fit in the memory below
_MEMORY = 2**27
_GDAL_CACHE = 2**25
_PIXEL_BYTES = 1.5  # 16 bits of a real scene hardly compress


@dataclass
class Batch:
    """The parts of sites that lie in one block of the same items."""

    items: set[Item] = field(default_factory=set)
    parts: list[tuple[SceneFile, Window]] = field(default_factory=list)
    preferred: Item | None = None  # of the sites' least cloudy acquisition

    @property
    def epsg(self) -> int:
        return self.parts[0][0].site.epsg

    @property
    def pixels(self) -> int:
        return sum(window.height * window.width for _, window in self.parts)


class Download:
    """One visit to the catalogue. With `skip_bad`, a missing or damaged item is left out."""

    def __init__(self, recipe: Recipe, skip_bad: bool) -> None:
        self.recipe, self.skip_bad = recipe, skip_bad
        self.skipped: dict[Item, str] = {}
        self.catalog = Catalog(recipe)
        self.reader = AssetReader(self.catalog.needs_signing)
        self.outcomes: dict[SceneFile, Outcome] = {}

    def run(self, files: Sequence[SceneFile], may_be_empty: bool) -> None:
        """Fill `outcomes`. Finding no item at all is an error, unless it `may_be_empty`."""
        found = self._search([file.site for file in files], may_be_empty)
        self.outcomes = {file: file.outcome() for file in files if not found[file.site]}
        files = [file for file in files if found[file.site]]
        if not files:
            return
        with ExitStack() as cleanup:
            cleanup.enter_context(rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE))
            self.reads = _pool(READS, cleanup)
            block = self._block_side([item for file in files for item in found[file.site]])
            batches = self._plan(files, found, block)
            self._announce(files, batches, block)
            pool = _pool(self._at_a_time(batches), cleanup)
            with console.progress("Fetching", len(batches)) as advance:
                for done in as_completed([pool.submit(self._fetch, batch) for batch in batches]):
                    done.result()
                    advance(1)

    def _search(self, sites: Sequence[Site], may_be_empty: bool) -> dict[Site, list[Item]]:
        found = self.catalog.search(sites)
        every = list(dict.fromkeys(item for items in found.values() for item in items))
        clear = [item for item in every if (item.cloud or 0) <= self.recipe.max_cloud]
        if not clear and not may_be_empty:
            raise self.catalog.nothing_found(every, sites)
        unusable = {}
        for item in clear:
            try:
                self.catalog.require_usable(item)
            except CatalogError as error:
                unusable[item] = error
        if unusable and (len(unusable) == len(clear) or not self.skip_bad):
            others = " Or set data.skip_bad=true to go on without it."
            error = next(iter(unusable.values()))
            raise error if len(unusable) == len(clear) else CatalogError(f"{error}{others}")
        self.skipped |= {item: str(error).partition(". ")[0] for item, error in unusable.items()}
        usable = set(clear) - set(unusable)
        return {site: [item for item in items if item in usable] for site, items in found.items()}

    def _block_side(self, items: Sequence[Item]) -> int:
        """Of the finest band, going by the first item that can be read."""
        for item in dict.fromkeys(items):
            band = min(self.recipe.bands, key=lambda band: item.assets[band].metres or 0)
            try:
                return self.reads.submit(self.reader.block_side, item, band).result()
            except AssetError as error:
                self._skip(error)
        raise CatalogError(f"No item can be read: {self.skipped[item]}. Change fetch.catalog.")

    def _plan(
        self, files: Sequence[SceneFile], found: dict[Site, list[Item]], block: int
    ) -> list[Batch]:
        side = min(max(2 * (block // 2), 512), 1024)
        by_date = self.recipe.composite == "least_cloudy"
        sites = [file.site for file in files]
        chosen = self.reads.map(self._clearest, sites, map(found.get, sites)) if by_date else None
        batches: dict[object, Batch] = defaultdict(Batch)
        for file in files:
            site, items = file.site, found[file.site]
            preferred = next(chosen) if chosen else None
            with_scl = by_date and all(SCL in item.assets for item in items)
            file.layers = (*self.recipe.bands, SCL) if with_scl else self.recipe.bands
            corner = self._corner(items, site.epsg)
            file.windows = list(_parts(site.ground, corner, side))
            missing = file.missing_parts()
            for window in missing:
                cell = (np.array(window[:2]) - corner) // side
                batch = batches[site.epsg, site.dates, preferred, file.layers, corner, *cell]
                batch.parts.append((file, window))
                batch.items.update(over(items, site.epsg, as_box(window)))
                batch.preferred = preferred
            if not missing:  # killed between its last part and its file
                self.outcomes[file] = file.assemble()
        return list(batches.values())

    def _corner(self, items: Sequence[Item], epsg: int) -> tuple[int, int]:
        """Where the blocks start in the tile that most pixels will come from."""
        item = acquisitions(items, epsg)[0][0]
        corner = item.assets[self.recipe.bands[0]].corner
        row, column = corner if corner and item.epsg == epsg else (0, 0)
        return row - row % 2, column - column % 2

    def _clearest(self, site: Site, items: list[Item]) -> Item | None:
        while usable := [item for item in items if item not in self.skipped]:
            try:
                return clearest(site, acquisitions(usable, site.epsg), self.reader)[0]
            except AssetError as error:
                self._skip(error)
        return None

    def _announce(self, files: Sequence[SceneFile], batches: list[Batch], block: int) -> None:
        items = {item for batch in batches for item in batch.items}
        megabytes = sum(self._bytes_to_read(batch, block) for batch in batches) / 1e6
        sizes = [2 * len(file.layers) * file.site.ground.area for file in files]
        log.info(
            f"Fetching {counted(len(files), 'scene')} from {counted(len(items), 'item')}: about "
            f"{math.ceil(megabytes):,} MB to download, and at most {math.ceil(sum(sizes) / 1e6):,} "
            "MB to keep"
        )
        # A scene's parts and their mosaic lie beside it for a moment.
        needed = 2 * len(self.recipe.bands) * sum(b.pixels for b in batches) + 2 * max(sizes)
        if needed > (free := shutil.disk_usage(files[0].folder).free):
            raise StoreError(
                f"Fetching needs {needed / 1e9:,.1f} GB in {files[0].folder}, which has "
                f"{free / 1e9:,.1f}. Make room, choose another --workdir, or fetch less ground."
            )

    def _bytes_to_read(self, batch: Batch, block: int) -> float:
        if not batch.items:
            return 0
        assets = next(iter(batch.items)).assets
        metres = np.array([assets[band].metres or METRES for band in self.recipe.bands])
        bounds = shapely.total_bounds([as_box(window) for _, window in batch.parts])
        touched = np.ceil((bounds[2:] - bounds[:2]) / block).prod()
        dates = 1 if batch.preferred else len(acquisitions(batch.items, batch.epsg))
        return dates * touched * _PIXEL_BYTES * ((block * METRES / metres) ** 2).sum()

    def _at_a_time(self, batches: Sequence[Batch]) -> int:
        # For each date, a pixel holds one band, its class and its item; besides, all the bands.
        layers = 2 * len(self.recipe.bands) + 40
        largest = max((b.pixels * (5 * len(b.items) + layers) for b in batches), default=1)
        return min(max(2, _MEMORY // largest), _BATCHES)

    def _fetch(self, batch: Batch) -> None:
        for (file, window), made in zip(batch.parts, self._composite(batch), strict=True):
            with rasterio.Env():
                outcome = file.add(window, made.values, [*map(self._source, made.items)])
            if outcome:
                self.outcomes[file] = outcome

    def _composite(self, batch: Batch) -> list[Composite]:
        windows = [window for _, window in batch.parts]
        compositor = Compositor(batch.epsg, windows, self.recipe.bands, self.reader, self.reads)
        while True:
            found = acquisitions((i for i in batch.items if i not in self.skipped), batch.epsg)
            try:
                if self.recipe.composite == "median":
                    return compositor.median(found)
                found.sort(key=lambda items: (not _same_pass(items, batch), tile_cloud(items)))
                return compositor.first(found, SCL in batch.parts[0][0].layers)
            except AssetError as error:
                self._skip(error)

    def _skip(self, error: AssetError) -> None:
        if not (self.skip_bad and error.lasting):
            raise error
        self.skipped.setdefault(error.item, error.problem)

    def _source(self, item: Item) -> Source:
        return {
            "id": item.id,
            "time": item.time.isoformat(timespec="seconds"),
            "cloud": item.cloud and round(item.cloud, 4),
            "baseline": item.version[0],
            "offset": self.reader.scaling(item, self.recipe.bands[0]).offset,
        }


def _same_pass(items: Sequence[Item], batch: Batch) -> bool:
    return bool(batch.preferred) and len(acquisitions([*items, batch.preferred], batch.epsg)) == 1


def _parts(ground: shapely.Geometry, corner: tuple[int, int], side: int) -> Iterator[Window]:
    return (as_window(piece.bounds) for piece in cut(ground, np.full(2, side), corner[::-1]))


def _pool(threads: int, cleanup: ExitStack) -> ThreadPoolExecutor:
    """One that drops its waiting work on an error or on Ctrl-C."""
    pool = ThreadPoolExecutor(threads)
    cleanup.callback(pool.shutdown, cancel_futures=True)
    return pool
