"""Which footprints share ground. Footprints are (n, 4, 2) corners in degrees, or NaN."""

import numpy as np
import shapely

# Less than this share of a chip is the rounding of its neighbour's edge.
_MIN_OVERLAP = 0.01
_SEAM = -33  # the longitude at which the globe is cut open: in the Atlantic, not through Fiji
_BATCH = 512  # footprints at a time, each of which may have a hundred neighbours


def overlapping(
    first: np.ndarray, second: np.ndarray, share: float = _MIN_OVERLAP
) -> tuple[np.ndarray, np.ndarray]:
    """The index pairs of footprints that overlap. NaN footprints overlap nothing."""
    (ones, first), (others, second) = _placed(first), _placed(second)
    tree, pairs = shapely.STRtree(_boxes(second)), [np.empty((2, 0), int)]
    for start in range(0, len(first), _BATCH):
        a, b = tree.query(_boxes(first[start : start + _BATCH]))
        real = _share_enough(first[start + a], second[b], share)
        pairs.append(np.stack([ones[start + a[real]], others[b[real]]]))
    a, b = np.hstack(pairs)
    return a, b


def overlaps_any(first: np.ndarray, second: np.ndarray, share: float = _MIN_OVERLAP) -> np.ndarray:
    """A mask of the first footprints that overlap any second one, however crowded they are."""
    from scipy.spatial import KDTree

    found = np.zeros(len(first), bool)
    (ones, first), (_, second) = _placed(first), _placed(second)
    if len(first) and len(second):
        # The nearest one settles it for all but those on the rim, which have few pairs.
        unit = np.median(np.ptp(second, axis=1), axis=0)
        nearest = KDTree(second.mean(axis=1) / unit).query(first.mean(axis=1) / unit, p=np.inf)[1]
        sure = _share_enough(first, second[nearest], share)
        found[ones[sure]] = True
        found[ones[~sure][overlapping(first[~sure], second, share)[0]]] = True
    return found


def _placed(footprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(np.isfinite(footprints).all(axis=(1, 2)))
    rows = rows[np.linalg.det(footprints[rows][:, [1, 3]] - footprints[rows, :1]) != 0]
    placed = footprints[rows]
    placed[placed[:, 0, 0] < _SEAM, :, 0] += 360
    return rows, placed


def _boxes(footprints: np.ndarray) -> np.ndarray:
    return shapely.box(*footprints.min(axis=1).T, *footprints.max(axis=1).T)


def _share_enough(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """Whether each pair has more than `share` of the smaller one in common."""
    # With the first as the unit square, the second's bounds settle all but turned pairs.
    axes = first[:, [1, 3]] - first[:, :1]
    corners = (second - first[:, :1]) @ np.linalg.inv(axes)
    low, high = corners.min(axis=1), corners.max(axis=1)
    area = np.abs(np.linalg.det(corners[:, [1, 3]] - corners[:, :1]))
    at_most = (high.clip(0, 1) - low.clip(0, 1)).prod(axis=1)
    at_least = at_most - ((high - low).prod(axis=1) - area)
    needed = share * np.minimum(area, 1)
    unsure = (at_least <= needed) & (needed < at_most)
    turned = shapely.polygons(corners[unsure])
    at_most[unsure] = shapely.area(shapely.intersection(turned, shapely.box(0, 0, 1, 1)))
    return at_most > needed
