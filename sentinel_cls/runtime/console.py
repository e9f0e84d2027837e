"""Messages and progress on standard error, and results on standard output.

Messages go through the logger "sentinel_cls", whose level silences the progress bars too.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.logging import RichHandler
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

# Markup is off because messages hold users' file and class names.
_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def is_main_process() -> bool:
    """False in all but one of the processes that torchrun starts."""
    return os.environ.get("RANK", "0") == "0"


class _Handler(RichHandler):
    """Plain lines: rich's columns would fold the paths that users copy."""

    def render(self, *, record: logging.LogRecord, **_: Any) -> Text:
        if record.levelno < logging.WARNING:
            return Text(record.getMessage())
        colour = "yellow" if record.levelno == logging.WARNING else "red"
        return Text(f"{record.levelname.title()}: {record.getMessage()}", colour)


log = logging.getLogger("sentinel_cls")
log.setLevel(log.level or logging.INFO)
log.addHandler(_Handler(console=_stderr))
log.addFilter(lambda record: record.levelno > logging.INFO or is_main_process())
log.propagate = False  # a root handler would print everything twice


def show(result: str) -> None:
    """Print a result, on standard output."""
    _stdout.print(result)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    # A pipe has no width of its own, and 80 columns would fold the cells.
    wide = Console(markup=False, highlight=False, emoji=False, width=200)
    (_stdout if _stdout.is_terminal else wide).print(table)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A bar with the time left, on terminals only. Yields the function that advances it."""
    _, *columns = Progress.get_default_columns()
    with Progress(
        TextColumn("{task.description}", markup=False),
        *columns,
        MofNCompleteColumn(),
        console=_stderr,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (_stderr.is_terminal and is_main_process() and log.isEnabledFor(logging.INFO)),
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)
