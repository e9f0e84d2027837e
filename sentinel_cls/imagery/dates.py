"""When an image was taken, from its tags or its name."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import PurePath

Dates = tuple[date, date]  # the first and the last day

DATES_TAG = "SENTINEL_CLS_DATES"
# Not TIFFTAG_DATETIME, which says when the file was written.
_TAGS = (
    *(DATES_TAG.lower(), "sensing_time", "product_start_time", "datatake_1_datatake_sensing_start"),
    *("acquisition_time", "acquisition_date", "acquisitiondatetime", "system:time_start"),
    *("time_coverage_start", "datetime", "date", "time"),
)
_DAY = r"(20(?:1[5-9]|[2-9]\d))([-_.]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])"
_ONE_DAY = re.compile(rf"(?<!\d){_DAY}(?=\d{{6}}(?!\d)|\D|$)")
_DAY_OF_YEAR = re.compile(r"(?<!\d)(20\d\d)([0-3]\d\d)T\d{6}")  # as HLS writes it
# Between the ends of a range. A product's name has a second date too: when it was processed.
_UNTIL = re.compile(r"(?:-\d\d[_:]\d\d)?[-_ /]*(?:to[-_ ]*)?")


def from_tags(tags: Mapping[str, str]) -> Dates | None:
    values = {name.lower(): text for name, text in tags.items()}
    for text in filter(None, map(values.get, _TAGS)):
        if re.fullmatch(r"\d{13}", text):  # Earth Engine's milliseconds
            text = datetime.fromtimestamp(int(text) / 1000, UTC).isoformat()
        if dates := from_text(text):
            return dates
    return None


def from_path(path: PurePath) -> Dates | None:
    """From the name, or from a folder above that is a product or is called by a date alone."""
    folders = [f for f in path.parts[-2:-7:-1] if "_MSIL" in f or _ONE_DAY.fullmatch(f)]
    return next(filter(None, map(from_text, (path.name, *folders))), None)


def from_text(text: str) -> Dates | None:
    if match := _DAY_OF_YEAR.search(text):
        day = date(int(match[1]), 1, 1) + timedelta(int(match[2]) - 1)
        return day, day
    matches = list(_ONE_DAY.finditer(text))[:2]
    if len(matches) == 2 and not _UNTIL.fullmatch(text[matches[0].end() : matches[1].start()]):
        matches.pop()
    with suppress(ValueError):  # such as 31 June
        return spanning((day, day) for day in (date(*map(int, m.group(1, 3, 4))) for m in matches))
    return None


def spanning(ranges: Iterable[Dates | None]) -> Dates | None:
    days = [day for dates in ranges for day in dates or ()]
    return (min(days), max(days)) if days else None
