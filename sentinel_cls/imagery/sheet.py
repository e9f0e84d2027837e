"""A contact sheet of chips."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sentinel_cls.storage import atomic

_HALF_LINE = 10  # letters


def save_sheet(
    path: Path, pictures: Sequence[np.ndarray], captions: Sequence[str], columns: int = 8
) -> None:
    from matplotlib.figure import Figure

    columns = min(columns, len(pictures))
    rows = -(-len(pictures) // columns)
    figure = Figure(figsize=(1.5 * columns, 1.85 * rows), dpi=110)
    figure.subplots_adjust(0.01, 0.03 / rows, 0.99, 1 - 0.2 / rows, 0.06, 0.3)
    for place, (picture, caption) in enumerate(zip(pictures, captions, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(picture, interpolation="nearest")
        title = "\n".join(map(_shortened, caption.splitlines()))
        axes.set_title(title, fontsize=8, pad=3, parse_math=False)  # a name may hold a $
        axes.set_axis_off()
    with atomic(path) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about letters that the font lacks
        figure.savefig(partial, format="png")


def _shortened(line: str) -> str:
    """Names differ at their start or at their end."""
    return f"{line[:_HALF_LINE]}…{line[-_HALF_LINE:]}" if len(line) > 2 * _HALF_LINE + 1 else line
