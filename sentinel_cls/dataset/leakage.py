"""Which chips would leak into each other: duplicates, overlaps, and members of one group."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sentinel_cls.geo.overlap import overlapping, overlaps_any

_CROWD = 4  # more places than this within half a chip are not compared pair by pair


def _membership(keys: Sequence[object]) -> sparse.csr_array:
    """Chips by distinct keys. An empty key is shared with no other chip."""
    numbers: dict[object, int] = {}
    columns = [numbers.setdefault(key or chip, len(numbers)) for chip, key in enumerate(keys)]
    return sparse.csr_array((np.ones(len(keys)), (np.arange(len(keys)), columns)))


class LeakageGraph:
    """Connects chips with equal pixels, of one group, or whose footprints (n, 4, 2) overlap."""

    def __init__(
        self, digests: Sequence[str], groups: Sequence[str], footprints: np.ndarray
    ) -> None:
        # Chips are linked through the things they share, never pair by pair: a hundred dates of
        # one place are a hundred edges, not five thousand.
        placed = ~np.isnan(footprints[:, 0, 0])
        places = _membership(
            [f.tobytes() if p else b"" for f, p in zip(footprints, placed, strict=True)]
        )
        distinct = np.empty((places.shape[1], 4, 2))
        distinct[places.indices] = footprints
        stand_ins = _stand_ins(distinct)
        itself = stand_ins == np.arange(len(distinct))
        a, b = np.flatnonzero(itself)[np.stack(overlapping(distinct[itself], distinct[itself]))]
        a, b = np.append(a, np.flatnonzero(~itself)), np.append(b, stand_ins[~itself])
        self._crowded = None if itself.all() else distinct
        near = sparse.csr_array((np.ones(len(a)), (a, b)), shape=(len(distinct),) * 2)
        self._same = sparse.hstack([_membership(digests), _membership(groups), places]).tocsr()
        self._places, self._near = places, near

    def touching(self, chips: np.ndarray) -> np.ndarray:
        """A mask of the chips that are linked to any in the mask `chips`."""
        same = self._same @ (self._same.T @ chips)
        places = self._places.T @ chips
        if self._crowded is None:
            near = self._near @ places
        else:
            near = overlaps_any(self._crowded, self._crowded[places > 0])
        return same + self._places @ near > 0

    def anchors(self) -> np.ndarray:
        """For each chip, the first of those that must share its split.

        Densely overlapping chips form one chain over the whole region. Such a chain is cut, and
        the chips along the cut are excluded later.
        """
        tight = _first_of_component(self._same)
        loose = _first_of_component(sparse.hstack([self._same, self._places @ self._near]))
        too_long = np.bincount(loose)[loose] > max(4, len(loose) / 10)
        return np.where(too_long, tight, loose)


def _stand_ins(footprints: np.ndarray) -> np.ndarray:
    """Each footprint's own index or, in a crowd, that of the crowd's first."""
    stand_ins = np.arange(len(footprints))
    rows = np.flatnonzero(~np.isnan(footprints[:, 0, 0]))
    if len(rows):
        half = np.median(np.ptp(footprints[rows], axis=1), axis=0) / 2
        cells = np.floor(footprints[rows].mean(axis=1) / half) @ [1, 1j]
        _, first, cell, sizes = np.unique_all(cells)
        stand_ins[rows] = np.where(sizes[cell] > _CROWD, rows[first[cell]], rows)
    return stand_ins


def _first_of_component(shares: sparse.sparray) -> np.ndarray:
    graph = sparse.block_array([[None, shares], [shares.T, None]])
    components = connected_components(graph, directed=False)[1][: shares.shape[0]]
    _, first, inverse = np.unique(components, return_index=True, return_inverse=True)
    return first[inverse]
