"""Which footprints share ground."""

import numpy as np
import shapely

# Less than this share of a chip is the rounding of its neighbour's edge.
_MIN_OVERLAP = 0.01


def overlapping(
    first: np.ndarray, second: np.ndarray, share: float = _MIN_OVERLAP
) -> tuple[np.ndarray, np.ndarray]:
    """The index pairs of footprints (n, 4, 2) that overlap. NaN footprints overlap nothing."""
    ones, others = (np.flatnonzero(~np.isnan(side[:, 0, 0])) for side in (first, second))
    shapes, other_shapes = shapely.polygons(first[ones]), shapely.polygons(second[others])
    a, b = shapely.STRtree(other_shapes).query(shapes)
    shared = shapely.area(shapes)[a]
    differ = (first[ones[a]] != second[others[b]]).any(axis=(1, 2))
    shared[differ] = shapely.area(shapely.intersection(shapes[a[differ]], other_shapes[b[differ]]))
    real = shared > share * np.minimum(shapely.area(shapes)[a], shapely.area(other_shapes)[b])
    return ones[a[real]], others[b[real]]
