"""A .npy file that several processes fill row by row.

Plain writes, not a memory map: on a full disk a write raises, where a map kills the process.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinel_cls.errors import StoreError

_HEADER_BYTES = 128


@dataclass(frozen=True)
class ArrayFile:
    """int16 rows of `row_shape`: (bands, size, size)."""

    path: Path
    row_shape: tuple[int, int, int]

    @property
    def row_bytes(self) -> int:
        return 2 * self.row_shape[0] * self.row_shape[1] * self.row_shape[2]

    def create(self, rows: int) -> None:
        needed, free = rows * self.row_bytes, shutil.disk_usage(self.path.parent).free
        if needed > free:
            raise StoreError(
                f"The cache needs {needed / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB "
                "free. Remove old caches (`sentinel-cls cache`), lower data.size, or choose "
                "another --workdir."
            )
        self.path.touch()
        self._resize(rows)

    @contextmanager
    def writer(self) -> Iterator[Callable[[int, np.ndarray], None]]:
        with self.path.open("r+b") as file:

            def write(row: int, quantised: np.ndarray) -> None:
                file.seek(self._start(row))
                file.write(quantised.data)

            yield write

    def copy_rows(self, source: Path, moves: Sequence[tuple[int, int]]) -> None:
        """Copy each (from, to) row from an array file with the same row shape."""
        with source.open("rb", buffering=0) as old, self.path.open("r+b") as new:
            for origin, target in moves:
                old.seek(self._start(origin))
                new.seek(self._start(target))
                new.write(old.read(self.row_bytes))

    def keep(self, rows: Sequence[int]) -> None:
        """Close the gaps between `rows`, which ascend."""
        self.copy_rows(self.path, [(row, to) for to, row in enumerate(rows) if row != to])
        self._resize(len(rows))

    def _start(self, row: int) -> int:
        return _HEADER_BYTES + row * self.row_bytes

    def _resize(self, rows: int) -> None:
        header = {"descr": "<i2", "fortran_order": False, "shape": (rows, *self.row_shape)}
        with self.path.open("r+b") as file:
            np.lib.format.write_array_header_1_0(file, header)
            assert file.tell() == _HEADER_BYTES
            file.truncate(self._start(rows))
