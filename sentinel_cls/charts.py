"""The look that all plots share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sentinel_cls.storage import atomic

BLUE, ORANGE, GREEN, RED, GREY = "#1f6fb2", "#e08a1e", "#2a9d78", "#c8372d", "#8a949e"
_STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 2,
    "text.parse_math": False,
}


@contextmanager
def chart(path: Path, title: str, x: str = "", y: str = "", width: float = 4.2) -> Iterator[Axes]:
    """Axes to draw on, saved as a PNG afterwards."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(width, 3.6), dpi=140, layout="constrained")
        yield figure.add_subplot(title=title, xlabel=x, ylabel=y)
        with atomic(path) as partial:
            figure.savefig(partial, format="png")
