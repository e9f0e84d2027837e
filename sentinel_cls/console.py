"""Everything said to the user on the way. It goes to standard error: results own the output."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

# Markup is off because messages hold users' file and class names.
_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def is_first_process() -> bool:
    """False in all but one of the processes that torchrun starts."""
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_first_process():
        _stderr.print(message)


def warn(message: str) -> None:
    _stderr.print(f"Warning: {message}", style="yellow")


def complain(message: str) -> None:
    _stderr.print(f"Error: {message}", style="red")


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
        disable=not (_stderr.is_terminal and is_first_process()),
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)
