"""Picks the chips of a map that are most worth a look, to be labelled and trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.geo.grid import Window, to_lonlat
from sentinel_cls.geo.overlap import overlaps_any
from sentinel_cls.geo.vectors import write_features
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.inference.maps import MapInfo, peak_cells
from sentinel_cls.inference.windows import WindowGrid
from sentinel_cls.labels.classes import UNLABELLED
from sentinel_cls.reporting.charts import save_sheet
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import atomic
from sentinel_cls.runtime.outputs import output, require_unedited
from sentinel_cls.workspace.workspace import Workspace

_UNCERTAIN, _UNLABELLED = "uncertain", "new detection"
_CANDIDATES = 5000  # of each kind, from each map


@dataclass(frozen=True)
class ReviewResult:
    """The file to fill with labels, and a contact sheet of its chips."""

    chips: int
    labels: Path
    sheet: Path


class _Candidate(NamedTuple):
    rank: float  # the lower, the more worth a look
    reason: str
    probability: float
    info: MapInfo
    window: Window
    footprint: np.ndarray


def run_review(
    maps: list[Path], out: Path, count: int, workdir: Path, overwrite: bool = False
) -> ReviewResult:
    if out.suffix.lower() not in (".gpkg", ".geojson"):
        raise ConfigError(f"--out {out}: the review is a vector file. End it in .gpkg or .geojson.")
    if not (maps := maps or sorted((workdir / "maps").glob("[!.]*.tif"))):
        raise StoreError(
            f"There is no map in {workdir / 'maps'}. Run predict first, or name a map."
        )
    sheet = out.with_suffix(".png")
    if not overwrite:
        if out.exists():  # even unedited: QGIS may hold the labels, not yet saved
            raise StoreError(f"{out} may hold your labels. Choose another --out, or --overwrite.")
        require_unedited(sheet)
    candidates = sorted(
        (c for path in maps for c in _candidates(path, workdir)), key=lambda c: c.rank
    )
    chosen = _spread(candidates, _UNLABELLED, count // 2, [])
    chosen = _spread(candidates, _UNCERTAIN, count, chosen)
    if not chosen:
        raise StoreError("Every mapped chip has a label, or lies on validation or test ground.")
    columns = {
        "number": np.arange(1, len(chosen) + 1),
        "label": np.full(len(chosen), "", object),
        "probability": np.array([round(c.probability, 4) for c in chosen]),
        "reason": np.array([c.reason for c in chosen], object),
        # Chips that a model chose are no fair sample, so they are never tested on.
        "split": np.full(len(chosen), "train", object),
    }
    captions = [f"{n}: {c.probability:.2f}\n{c.reason}" for n, c in enumerate(chosen, 1)]
    with output(sheet, overwrite=True) as draft:
        save_sheet(draft, [_picture(c) for c in chosen], captions)
    with atomic(out) as draft:
        write_features(
            draft, "review", "Point", shapely.points([c.footprint.mean(0) for c in chosen]), columns
        )
    return ReviewResult(len(chosen), out, sheet)


def _candidates(path: Path, workdir: Path) -> list[_Candidate]:
    info, scores = MapInfo.read(path)
    with Scene(info.scene, info.options) as scene:
        grid = scene.grid
    windows = WindowGrid.over(grid, info.chip, info.stride, info.aligned)
    assert grid.crs
    if peaks := peak_cells(path, windows):  # the flank of a sure object is not in doubt
        scores, whole = np.full_like(scores, np.nan), scores
        scores[peaks] = whole[peaks]
    cache = Workspace(workdir).caches.with_fingerprint(info.fingerprint)
    if cache is None:
        log.warning(f"The cache behind {path} is not in {workdir}: labelled chips may be offered")
    found = []
    for reason, ranks in (
        (_UNCERTAIN, np.abs(scores - info.threshold)),
        (_UNLABELLED, np.where(scores >= info.threshold, -scores, np.nan)),
    ):
        cells = np.argsort(ranks, axis=None)[: np.count_nonzero(~np.isnan(ranks))]
        kept: list[_Candidate] = []
        for start in range(0, len(cells), _CANDIDATES):
            part = cells[start : start + _CANDIDATES]
            chips = [windows.window(*divmod(cell, scores.shape[1])) for cell in part]
            footprints = to_lonlat(grid.crs, np.array([grid.corners(w) for w in chips]))
            kept += [
                _Candidate(
                    ranks.flat[part[i]],
                    reason,
                    float(scores.flat[part[i]]),
                    info,
                    chips[i],
                    footprints[i],
                )
                for i in np.flatnonzero(_is_open(footprints, cache))
            ]
            if len(kept) >= _CANDIDATES:
                break
        found += kept
    return found


def _is_open(footprints: np.ndarray, cache: Cache | None) -> np.ndarray:
    """Not labelled already, and clear of the ground that the model is judged on."""
    is_open = np.ones(len(footprints), bool)
    if cache:
        held_out = cache.indices("val", "test")
        labelled = cache.column("class") != UNLABELLED
        is_open &= ~overlaps_any(footprints, cache.footprints[held_out])
        is_open &= ~overlaps_any(footprints, cache.footprints[labelled], 0.2)
    return is_open


def _spread(
    candidates: list[_Candidate], reason: str, total: int, chosen: list[_Candidate]
) -> list[_Candidate]:
    """Add the best of one kind, each at least a chip's gap from all the others."""
    chosen = list(chosen)
    for candidate in candidates:
        if len(chosen) < total and candidate.reason == reason:
            centres = np.array([c.footprint.mean(0) for c in chosen]).reshape(-1, 2)
            reach = 1.9 * np.ptp(candidate.footprint, axis=0)
            if not (np.abs(centres - candidate.footprint.mean(0)) < reach).all(axis=1).any():
                chosen.append(candidate)
    return chosen


def _picture(candidate: _Candidate) -> np.ndarray:
    with Scene(candidate.info.scene, candidate.info.options) as scene:
        return pixels.colour(scene.read(candidate.window), scene.bands)
