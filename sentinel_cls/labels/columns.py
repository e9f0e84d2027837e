"""Which columns of a table or a vector layer hold the class, the split and the group."""

import re
from collections.abc import Sequence

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, did_you_mean, some
from sentinel_cls.labels.classes import (
    class_key,
    classes_in,
    find_column,
    is_blank,
    is_yes,
    is_yes_or_no,
)
from sentinel_cls.labels.coordinates import coordinate_columns
from sentinel_cls.labels.dates import date_columns
from sentinel_cls.labels.samples import split_word
from sentinel_cls.labels.table_text import Columns

LABEL_COLUMNS = (
    *("label", "labels", "class", "class name", "classname", "target", "answer", "y"),
    *("landcover", "land cover", "class id", "class code"),
)
_TICKS = {"x", "\u2713", "\u2714"}


def column_key(name: str) -> str:
    return class_key(name.replace("_", " "))


def wanted(data: DataConfig) -> set[str]:
    """The keys of the classes in data.positive, which may be one text with commas."""
    names = data.positive or ()
    return {class_key(part) for name in names for part in (name, *name.split(","))}


def holds(cells: Sequence[str], keys: set[str]) -> bool:
    """Whether any cell has one of these classes."""
    found = classes_in(set(cells)) if keys else {}
    return any(class_key(name) in keys for cell, those in found.items() for name in (cell, *those))


def split_and_group(columns: Columns, data: DataConfig) -> tuple[str | None, str | None]:
    """The split's column may have any name: its values give it away."""
    by_values = (
        name
        for name, cells in columns.items()
        if any(cells)
        and all(split_word(cell) for cell in set(cells) if not is_blank(cell))
        and any(map(split_word, cells))
        and column_key(name) not in (*LABEL_COLUMNS, column_key(data.label_column or ""))
    )
    return find_column(columns, ["split"]) or next(by_values, None), find_column(columns, ["group"])


def class_cells(
    columns: Columns, candidates: Sequence[str], data: DataConfig, title: str
) -> tuple[str | None, list[str] | None]:
    """In words, where the classes are, and each row's. `candidates` hold nothing else."""
    keys, names = wanted(data), list(columns)
    usual: str | None
    if data.label_column:
        candidates = [usual := _given(names, data, title)]
    else:
        known = {*coordinate_columns(candidates), *date_columns(candidates)}
        candidates = [name for name in candidates if name not in known]
        usual = find_column(candidates, LABEL_COLUMNS)
    if not (usual and holds(columns[usual], keys)):
        if ticked := _class_columns(columns, candidates, data, title):
            return some(map(repr, ticked)), _ticked_classes(columns, ticked)
        # Any column may hold a 1, so only a word tells.
        words = {key for key in keys if not (usual and key.isdecimal()) and not is_yes_or_no(key)}
        holding = [name for name in candidates if holds(columns[name], words)]
        usual = holding[0] if len(holding) == 1 else usual
    if not usual and len(candidates) > 1:
        raise LabelError(
            f"{title}: it is unclear which column holds the labels. "
            f"Set data.label_column to one of {some(candidates, 20)}."
        )
    name = usual or next(iter(candidates), None)
    return (repr(name), columns[name]) if name else (None, None)


def _given(names: list[str], data: DataConfig, title: str) -> str:
    assert data.label_column
    if found := find_column(names, [column_key(data.label_column)]):
        return found
    if data.label_column.isdecimal() and 0 < int(data.label_column) <= len(names):
        return names[int(data.label_column) - 1]
    # A review file names its column "label", whatever the first file calls its own.
    if len(data.labels or ()) > 1 and "label" in names:
        return "label"
    raise LabelError(
        f"data.label_column: {title} has no column {data.label_column!r}."
        f"{did_you_mean(data.label_column, names)} Its columns are {some(names, 20)}."
    )


def _class_columns(
    columns: Columns, candidates: Sequence[str], data: DataConfig, title: str
) -> dict[str, str]:
    """Where each class has a column of yes and no: the positive class of each of theirs."""

    def find(name: str) -> str | None:
        key = column_key(name)
        # pandas.get_dummies puts the old column's name in front.
        pattern = re.compile(
            rf"(class|label|labels|is|has|category|type|land ?cover) {re.escape(key)}"
        )
        alike = (c for c in candidates if pattern.fullmatch(column_key(c)))
        column = find_column(candidates, [key]) or next(alike, None)
        cells = {cell for cell in set(columns[column]) if not is_blank(cell)} if column else set()
        odd = {cell for cell in cells if not is_yes_or_no(cell) and cell.lower() not in _TICKS}
        if column and odd and len(odd) < len(cells) and not holds(columns[column], {key}):
            raise LabelError(
                f"{title}: the column {column!r} should say 1 or 0, and also has "
                f"{some(map(repr, sorted(odd)), 3)}. Correct those, or set data.label_column."
            )
        return column if cells and not odd else None

    names = list(data.positive or ())
    if len(names) == 1 and not find(names[0]):
        names = [name.strip() for name in names[0].split(",")]
    found = {find(name) or "": name for name in names}
    return {} if "" in found else found


def _ticked_classes(columns: Columns, ticked: dict[str, str]) -> list[str]:
    rows = []
    for column, name in ticked.items():
        said = {cell: is_yes(cell) or cell.lower() in _TICKS for cell in set(columns[column])}
        # A blank is a no only in a column that has no other word for it.
        has_no = any(not yes and not is_blank(cell) for cell, yes in said.items())
        words = {
            c: name if yes else None if has_no and is_blank(c) else "" for c, yes in said.items()
        }
        rows.append([words[cell] for cell in columns[column]])
    return [
        ";".join(filter(None, row)) or ("" if None in row else "other")
        for row in zip(*rows, strict=True)
    ]
