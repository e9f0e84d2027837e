"""When a label holds: a day or a range, from a date column or from a start and an end column."""

import calendar
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta

from sentinel_cls.errors import LabelError
from sentinel_cls.labels.classes import find_column, is_blank

Dates = tuple[date, date]

_WHEN = (
    *("date", "dates", "datetime", "date time", "timestamp", "date range", "system:time start"),
    *("acquisition date", "acq date", "image date", "scene date", "observation date", "obs date"),
)
_START = ("start date", "date start", "start", "date from", "begin", "start datetime")
_END = ("end date", "date end", "end", "date to", "end datetime")
_TIME = r"(?:[T ,]+\d{1,2}:\d\d.*|T\d{6}Z?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d))?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}")
_RANGE = re.compile(r"\s+(?:to|-|\u2013)\s+|\s*\.\.\s*|(?<![/\d]\d\d/\d\d)/(?=\d{4}(?:-|\d{4}|$))")
_ADVICE = "Write dates as 2024-06-30, or rename the column if labels hold at any date."
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EXCEL_EPOCH = date(1899, 12, 30)


def date_columns(names: Sequence[str]) -> list[str]:
    """The start and end columns, or the one date column, or none."""
    start, end = find_column(names, _START), find_column(names, _END)
    return [start, end] if start and end else [*filter(None, [find_column(names, _WHEN)])]


def label_dates(columns: Mapping[str, Sequence[str]], names: Sequence[str]) -> list[Dates | None]:
    """The first and last day of each row. `names` say where the rows are, for messages."""
    chosen = [columns[name] for name in date_columns(list(columns))]
    cells = {cell: name for column in chosen for cell, name in zip(column, names, strict=True)}
    ends = {cell: _ends(cell) for cell in cells if not is_blank(cell)}
    day_first = _day_first([end for those in ends.values() for end in those])
    spans = {cell: [_span(e, day_first, cells[cell]) for e in ends[cell]] for cell in ends}
    found: list[Dates | None] = []
    for name, *row in zip(names, *chosen, strict=True):
        first, last = (spans.get(cell) for cell in (row[0], row[-1])) if row else (None, None)
        first, last = first or last, last or first
        if first and last and first[0][0] > last[-1][1]:
            raise LabelError(f"{name}: its dates end before they start. Swap them.")
        found.append((first[0][0], last[-1][1]) if first and last else None)
    return found


def _ends(cell: str) -> list[str]:
    whole = _YEAR_FIRST.fullmatch(cell) or _YEAR_LAST.fullmatch(cell)
    return [cell] if whole and " - " not in cell else _RANGE.split(cell, maxsplit=1)


def _day_first(texts: list[str]) -> bool | None:
    """Whether 01/02/2024 is in February, going by the whole column. None if nothing tells."""
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    days = any(int(match[1]) > 12 or match[2] == "." for match in matches)
    months = any(int(match[3]) > 12 for match in matches)
    return days if days != months else None


def _span(text: str, day_first: bool | None, where: str) -> Dates:
    try:
        if named := re.fullmatch(r"([A-Za-z]{3})[a-z]*[ .-]+(\d{4})", text):  # June 2024
            text = f"{named[2]}-{_MONTHS.index(named[1].lower()) + 1}"
        if match := _YEAR_FIRST.fullmatch(text):
            year, *rest = (int(part) for part in match.groups() if part)
            if not rest:
                return date(year, 1, 1), date(year, 12, 31)
            first, last = rest[1:] * 2 or (1, calendar.monthrange(year, rest[0])[1])
            return date(year, rest[0], first), date(year, rest[0], last)
        day = _day(text, day_first, where)
        return day, day
    except (ValueError, OverflowError) as error:
        raise LabelError(f"{where}: {text!r} is no date. {_ADVICE}") from error


def _day(text: str, day_first: bool | None, where: str) -> date:
    if re.fullmatch(r"\d{12,13}(\.0*)?", text):  # Earth Engine's milliseconds
        return datetime.fromtimestamp(float(text) / 1000, UTC).date()
    if re.fullmatch(r"[45]\d{4}([.,]\d*)?", text):  # a spreadsheet's day number
        return _EXCEL_EPOCH + timedelta(int(text[:5]))
    match = _YEAR_LAST.fullmatch(text)
    if match and day_first is None and int(match[1]) != int(match[3]):
        raise LabelError(f"{where}: in {text!r} it is unclear which is the day. {_ADVICE}")
    from dateutil.parser import parse

    days = {
        parse(text, dayfirst=bool(day_first), default=datetime(2000 + n, n, n)).date()
        for n in (1, 2)
    }
    if len(days) > 1:
        raise ValueError("a part of the date is missing")
    return days.pop()
