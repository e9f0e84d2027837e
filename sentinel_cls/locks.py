"""One writer at a time in a folder. The system frees a lock when its process dies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sentinel_cls import console
from sentinel_cls.storage import remove_partials


def claim(folder: Path, cleanup: ExitStack, wait: bool = False) -> bool:
    """Hold the folder until `cleanup` closes, and clear away what killed writers left in it."""
    try:
        cleanup.enter_context(FileLock(folder / ".lock").acquire(timeout=-1 if wait else 0))
    except Timeout:
        return False
    remove_partials(folder)
    return True


@contextmanager
def exclusive(folder: Path, quiet: bool = False) -> Iterator[None]:
    """Hold the folder, waiting if need be. `quiet` is for writers that take only a moment."""
    with ExitStack() as cleanup:
        if not claim(folder, cleanup, wait=quiet):
            console.say(f"Waiting for another command that is writing to {folder}")
            claim(folder, cleanup, wait=True)
        yield
