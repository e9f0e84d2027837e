"""Which ground to fetch. Labels that lie close together share a site, which becomes one scene.

Sites are laid out in the pixels of a UTM zone: column = easting / 10, row = -northing / 10.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import Transformer
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from sentinel_cls.geo.grid import Window
from sentinel_cls.imagery.dates import Dates

METRES = 10
_PIECE = 512  # pixels: a large polygon is followed in steps of this, rather than boxed whole
_PIXELS_PER_DEGREE = 11_100
_ZONE = np.array([6, 8])  # the degrees of longitude and latitude of an MGRS grid zone
_ENOUGH_CHIPS = 200


class Place(NamedTuple):
    """A geometry in degrees, and when to see it. A label's has its name, for messages."""

    geometry: shapely.Geometry
    dates: Dates
    name: str = ""


@dataclass(eq=False)
class Site:
    """One scene to be. Of its `window`, only `ground` is fetched; the rest is nodata."""

    epsg: int
    window: Window
    dates: Dates
    ground: shapely.Geometry
    labels: list[tuple[str, shapely.Geometry]] = field(default_factory=list)

    @property
    def degrees(self) -> np.ndarray:
        """West, south, east and north. Near 180 degrees, east is above 180."""
        outline = shapely.get_coordinates(shapely.segmentize(as_box(self.window), 2000))
        x, y = (outline * (METRES, -METRES)).T
        points = _off_the_seam(np.column_stack(_transformer(self.epsg, 4326).transform(x, y)))
        return np.concatenate([points.min(0), points.max(0)])


def transform_of(window: Window, step: int = 1) -> Affine:
    """Of a window whose pixels are `step` zone pixels wide."""
    return Affine(step * METRES, 0, window.column * METRES, 0, -step * METRES, -window.row * METRES)


def as_box(window: Window) -> shapely.Polygon:
    row, column, height, width = window
    return shapely.box(column, row, column + width, row + height)


def as_window(bounds: Sequence[float]) -> Window:
    left, top, right, bottom = map(round, bounds)
    return Window(top, left, bottom - top, right - left)


def in_zone(geometries: np.ndarray | shapely.Geometry, epsg: int) -> np.ndarray:
    """From degrees to a zone's pixels. Long edges bend, so they are cut up first."""
    project = _transformer(4326, epsg).transform
    return shapely.transform(
        shapely.segmentize(geometries, 0.05),
        lambda xy: np.column_stack(project(*xy.T)) / (METRES, -METRES),
    )


def unwrapped(geometry: shapely.Geometry) -> shapely.Geometry:
    """In one piece across 180 degrees, whether it was cut there or drawn the long way round."""
    west, _, east, _ = geometry.bounds
    if east - west <= 180 and west >= -174:
        return geometry
    shift = (lambda x: x < 0) if east - west > 180 else (lambda x: np.full(x.shape, True))
    moved = shapely.transform(geometry, lambda xy: xy + np.outer(shift(xy[:, 0]), (360, 0)))
    return shapely.make_valid(moved)


def cut(
    polygon: shapely.Geometry, step: np.ndarray, origin: Sequence[int] = (0, 0)
) -> list[shapely.Geometry]:
    """The pieces of a polygon in the cells of a grid."""
    low, high = (np.reshape(polygon.bounds, (2, 2)) - origin) // step
    corners = np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1].reshape(2, -1).T * step + origin
    cells = shapely.box(*corners.T, *(corners + step).T)
    polygon, parts = copy(polygon), shapely.get_parts
    shapely.prepare(polygon)  # a copy, since threads cannot share a prepared geometry
    pieces = shapely.intersection(cells[shapely.intersects(polygon, cells)], polygon)
    # Where the polygon only touches a cell, there are lines and points too.
    polygons = ([part for part in parts(parts(piece)) if part.area] for piece in pieces)
    return [shapely.MultiPolygon(those) for those in polygons if those]


def chip_size(positives: Sequence[shapely.Geometry]) -> int:
    """64 px, or less where polygons would otherwise give too few positive chips to learn from."""
    shapes = np.array([unwrapped(geometry) for geometry in positives], object)
    shrink = np.cos(np.radians(shapely.bounds(shapes)[:, 1]))
    pixels = shapely.area(shapes) * shrink * _PIXELS_PER_DEGREE**2
    chips = {size: np.maximum(1, pixels // size**2).sum() for size in (64, 32, 16)}
    return next(size for size in chips if chips[size] >= min(_ENOUGH_CHIPS, chips[16] / 2))


def plan_sites(places: Sequence[Place], size: int, surroundings: bool = False) -> list[Site]:
    """Sites with room for a chip of `size` on every place, and with `surroundings` for negatives.

    A label lies in only one site of its zone and dates, so that it gives only one chip.
    """
    by_dates = defaultdict(list)
    for place in places:
        for part in _within_zones(unwrapped(place.geometry)):
            by_dates[place.dates].append(place._replace(geometry=part))
    sites = []
    for dates, those in sorted(by_dates.items()):
        geometries = np.array([place.geometry for place in those])
        zones = _zones(geometries, 3 * size)
        for zone, band in np.unique(zones, axis=0).tolist():
            epsg = (32601 if band >= 0 else 32701) + (zone + 30) % 60
            members = np.flatnonzero((zones == (zone, band)).all(axis=1))
            shapes = in_zone(geometries[members], epsg)
            for window, ground, inside in _cover(shapes, size, surroundings):
                labels = [(name, shapes[i]) for i in inside if (name := those[members[i]].name)]
                sites.append(Site(epsg, window, dates, ground, labels))
    return sorted(sites, key=lambda site: (site.dates, site.epsg, site.window))


@lru_cache(maxsize=256)
def _transformer(source: int, target: int) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def _off_the_seam(points: np.ndarray) -> np.ndarray:
    across = np.ptp(points[:, 0]) > 180
    return points + np.outer(across & (points[:, 0] < 0), (360, 0))


def _within_zones(geometry: shapely.Geometry) -> list[shapely.Geometry]:
    """What is too large for one zone is cut at the zones' borders."""
    bounds = np.array(geometry.bounds)
    return [geometry] if (bounds[2:] - bounds[:2] <= _ZONE / 2).all() else cut(geometry, _ZONE)


def _zones(geometries: np.ndarray, reach: int) -> np.ndarray:
    """Each geometry's grid zone (n, 2). Neighbours share one, even across a zone's border."""
    bounds = shapely.bounds(geometries)
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    shrink = np.cos(np.radians(centres[:, 1].clip(-85, 85)))
    margin = np.column_stack([reach / shrink, np.full(len(bounds), reach)]) / _PIXELS_PER_DEGREE
    boxes = shapely.box(*(bounds[:, :2] - margin).T, *(bounds[:, 2:] + margin).T)
    clusters = shapely.get_parts(shapely.union_all(boxes))
    member, cluster = shapely.STRtree(clusters).query(shapely.points(centres), "intersects")
    anchors = centres.copy()
    anchors[member] = shapely.get_coordinates(shapely.centroid(clusters))[cluster]
    near = (np.abs(anchors - centres) <= _ZONE / 4).all(axis=1, keepdims=True)
    return (np.where(near, anchors, centres) // _ZONE).astype(int)


def _cover(
    shapes: np.ndarray, size: int, surroundings: bool
) -> list[tuple[Window, shapely.Geometry, list[int]]]:
    """Windows, each with the ground that it needs and the shapes in it."""
    extents = np.ptp(shapely.bounds(shapes).reshape(-1, 2, 2), axis=1).max(axis=1)
    pieces = [
        cut(shape, np.full(2, _PIECE)) if extent > _PIECE else [shape]
        for shape, extent in zip(shapes, extents, strict=True)
    ]
    owners = np.repeat(np.arange(len(shapes)), [*map(len, pieces)])
    if surroundings:  # a ring of whole chips, and around a large polygon about thrice its area
        margins = 1.5 * size + np.minimum(np.sqrt(shapely.area(shapes)) / 2, _PIECE)
    else:
        margins = np.full(len(shapes), size / 2 + 2)
    cores = shapely.bounds([piece for those in pieces for piece in those])
    step = math.lcm(size, 2) if surroundings else 2  # even, so that 20 m pixels stay whole
    needed = _snapped(cores + np.outer(margins[owners], (-1, -1, 1, 1)), step)
    # Pieces whose ground touches share a window, and so do any that lie in another's window.
    windows = shapely.bounds(shapely.get_parts(shapely.union_all(shapely.box(*needed.T))))
    tree = shapely.STRtree(shapely.box(*(cores + np.array([-1, -1, 1, 1])).T))
    while True:
        windows = _snapped(windows, step)
        window, piece = tree.query(shapely.box(*windows.T))
        holds = csr_array((np.ones(len(piece)), (window, piece)), (len(windows), len(cores)))
        count, groups = connected_components(holds @ holds.T)
        if count == len(windows):
            break
        joined = np.tile([np.inf, np.inf, -np.inf, -np.inf], (count, 1))
        np.minimum.at(joined[:, :2], groups, windows[:, :2])
        np.maximum.at(joined[:, 2:], groups, windows[:, 2:])
        windows = joined
    members = np.split(holds.indices, holds.indptr[1:-1])
    return [
        (as_window(bounds), _ground(bounds, needed[those], step), sorted({*owners[those]}))
        for bounds, those in zip(windows, members, strict=True)
    ]


def _snapped(bounds: np.ndarray, step: int) -> np.ndarray:
    corner = 2 * np.round(bounds[:, :2] / 2)
    sides = step * np.ceil((bounds[:, 2:] - bounds[:, :2]) / step - 1e-6)
    return np.hstack([corner, corner + sides])


def _ground(window: np.ndarray, needed: np.ndarray, step: int) -> shapely.Geometry:
    """The whole window, unless it is large and mostly far from any label. No chip is cut."""
    corner = window[:2]
    low = corner + step * np.floor((needed[:, :2] - corner) / step)
    high = corner + step * np.ceil((needed[:, 2:] - corner) / step)
    ground, whole = shapely.union_all(shapely.box(*low.T, *high.T)), shapely.box(*window)
    return whole if whole.area < max(2 * ground.area, _PIECE**2) else ground
