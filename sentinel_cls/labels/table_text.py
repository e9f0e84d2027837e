"""The cells of a CSV, a workbook or a Parquet table, however it was saved."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sentinel_cls.errors import LabelError
from sentinel_cls.geo.vectors import PARQUET_SUFFIXES, as_cell
from sentinel_cls.runtime.files import read_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_INVISIBLE = " \t\r\n\xa0\u200b\ufeff\x1a"

Columns = dict[str, list[str]]


class Row(NamedTuple):
    """The cells that start on one line of the file."""

    line: int
    cells: list[str]


class Sheet(NamedTuple):
    """The rows of a table that are not empty, trimmed, and padded to one length."""

    path: Path
    name: str  # the file's stem, where it has only one
    rows: list[Row]

    @property
    def title(self) -> str:
        return self.path.name + ("" if self.name == self.path.stem else f" ({self.name})")


def read_sheets(path: Path) -> list[Sheet]:
    if path.suffix.lower() in (*WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES):
        tables = _typed_tables(path)
    else:
        tables = {path.stem: _tidy(_text_rows(path))}
    if not (tables := {name: rows for name, rows in tables.items() if rows}):
        raise LabelError(f"{path} is empty. It needs a row for each label.")
    return [Sheet(path, n if len(tables) > 1 else path.stem, rows) for n, rows in tables.items()]


def by_column(header: Row | None, body: list[Row]) -> Columns:
    columns: Columns = {}
    for place, cell in enumerate(header.cells if header else [""] * len(body[0].cells)):
        name = cell if cell and cell not in columns else f"column {place + 1}"
        columns[name] = [row.cells[place] for row in body]
    return columns


def _tidy(rows: Iterable[Row]) -> list[Row]:
    trimmed = (Row(line, [cell.strip(_INVISIBLE) for cell in cells]) for line, cells in rows)
    kept = [row for row in trimmed if any(row.cells) and not row.cells[0].startswith("```")]
    if kept and re.fullmatch(r"(grand )?totals?:?|sum", kept[-1].cells[0], re.IGNORECASE):
        kept.pop()
    width = max((len(row.cells) for row in kept), default=0)
    for row in kept:
        row.cells.extend([""] * (width - len(row.cells)))
    return kept


def _typed_tables(path: Path) -> dict[str, list[Row]]:
    import pandas as pd

    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=frame.index.names == [None]).astype(object)
            tables = {path.stem: [frame.columns, *frame.where(frame.notna(), None).to_numpy()]}
        else:
            with warnings.catch_warnings(action="ignore"):  # of styles that openpyxl lacks
                sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
            tables = {name: frame.to_numpy() for name, frame in sheets.items()}
    except Exception as error:  # zip, XML and Arrow errors have no common base
        raise LabelError(f"Cannot read {path}: {error}. Save it again, or as CSV.") from error
    return {
        name: _tidy(Row(line, [*map(as_cell, cells)]) for line, cells in enumerate(rows, 1))
        for name, rows in tables.items()
    }


def _text_rows(path: Path) -> list[Row]:
    text = read_text(path)
    if text.startswith("PK\x03\x04") or "\0" in text or (not text and path.stat().st_size > 4):
        raise LabelError(f"{path} is not a text table. Save it as CSV or .xlsx.")
    csv.field_size_limit(2**31 - 1)  # a polygon may fill a cell
    text = re.sub(r"\A\"?sep=.\"?", "", text)  # Excel's hint; the count below finds the same
    delimiter = max(",;\t|", key=lambda mark: _regularity(text[:50_000], mark))
    if not _regularity(text[:50_000], delimiter) and _regularity(text[:50_000], " ") > 1:
        delimiter = " "
    rows, line, unclosed = [], 1, text.count('"') % 2 == 1
    try:
        reader = _reader(text, delimiter)
        for cells in reader:
            if reader.line_num > line + 20 or (reader.line_num > line and unclosed):
                raise csv.Error("a quote is not closed")
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise LabelError(f"{path}, line {line}: {error}. Correct the line.") from error
    return rows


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
