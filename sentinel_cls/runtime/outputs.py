"""Results that users may edit. None is replaced unless we wrote it, and it is still as we did.

Each folder of results has a hidden list of the names and checksums written there.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sentinel_cls.errors import StoreError
from sentinel_cls.runtime.files import atomic, file_digest, files_of

_WRITTEN = ".sentinel-cls-written"
_COPY_SECONDS = 5  # files copied together differ by about this much in their dates


def require_unedited(path: Path, older_than: Path | None = None) -> None:
    """Raise if writing to this file would lose something of the user's.

    Format 1 kept no list. Its files count as unedited unless they are newer than `older_than`,
    the file that it wrote last.
    """
    if not path.exists():
        return
    folders = [folder for folder in path.absolute().parents[:3] if (folder / _WRITTEN).exists()]
    checksums = {
        checksum
        for folder in folders
        for checksum, name in _listed(folder)
        if folder / name == path.absolute()
    }
    if checksums or not (older_than and older_than.exists()):
        unedited = bool(checksums) and file_digest(path) in checksums
    else:
        unedited = path.stat().st_mtime <= older_than.stat().st_mtime + _COPY_SECONDS
    if not unedited:
        raise StoreError(
            f"{path} is yours, or was edited after it was written, so it is left alone. "
            "Move it, choose another name, or replace it with --overwrite."
        )


def _listed(folder: Path) -> Iterator[tuple[str, str]]:
    for line in (folder / _WRITTEN).read_bytes().splitlines():
        checksum, _, name = os.fsdecode(line).partition(" ")
        yield checksum, name


@contextmanager
def output(path: Path, overwrite: bool, older_than: Path | None = None) -> Iterator[Path]:
    """Like `atomic`, for a file or a folder of results."""
    with atomic(path) as draft:
        yield draft
        targets = {path / file.relative_to(draft): file for file in files_of(draft)}
        for target in () if overwrite else targets:
            require_unedited(target, older_than)
        # Appended, and before the rename: safe beside other processes, and against a kill.
        with (path.parent / _WRITTEN).open("ab") as written:
            for target, file in targets.items():
                name = target.relative_to(path.parent)
                written.write(os.fsencode(f"\n{file_digest(file)} {name}"))
