"""The cells of a delimited text file, however it was saved."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from sentinel_cls.errors import LabelError
from sentinel_cls.runtime.files import read_text

_INVISIBLE = " \t\xa0\u200b\ufeff\x1a"


class Row(NamedTuple):
    """The cells that start on one line of the file."""

    line: int
    cells: list[str]


def read_rows(path: Path) -> list[Row]:
    """The rows that are not empty, trimmed, and padded to one length."""
    text = read_text(path)
    if text.startswith("PK\x03\x04") or "\0" in text:
        raise LabelError(f"{path} is not a text table. Save it as CSV.")
    text = re.sub(r"\A\"?sep=.\"?", "", text)  # Excel's hint; the count below finds the same
    delimiter = max(",;\t|", key=lambda mark: _regularity(text[:50_000], mark))
    if not _regularity(text[:50_000], delimiter) and _regularity(text[:50_000], " ") > 1:
        delimiter = " "
    rows, line = [], 1
    try:
        reader = _reader(text, delimiter)
        for cells in reader:
            if reader.line_num > line + 20 or (reader.line_num > line and _unclosed(text)):
                raise csv.Error("a quote is not closed")
            cells = [cell.strip(_INVISIBLE) for cell in cells]
            if any(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise LabelError(f"{path}, line {line}: {error}. Correct the line.") from error
    if not rows:
        raise LabelError(f"{path} is empty. It needs a row for each chip: its file and its label.")
    width = max(len(row.cells) for row in rows)
    return [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows]


def _unclosed(text: str) -> bool:
    return text.count('"') % 2 == 1


def _reader(text: str, delimiter: str) -> "csv.Reader":  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def _regularity(text: str, delimiter: str) -> int:
    """How many rows the delimiter cuts into the same number of cells, if most have it."""
    try:
        widths = Counter(len(cells) for cells in _reader(text, delimiter) if any(cells))
    except csv.Error:
        return 0
    cut = {width: rows for width, rows in widths.items() if width > 1}
    return max(cut.values()) if 2 * sum(cut.values()) >= widths.total() > 0 else 0
