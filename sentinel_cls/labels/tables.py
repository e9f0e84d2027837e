"""Labels from tables that name a chip's file in one column and its class in another."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, some
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.products import ANY_BAND, IMAGE_SUFFIXES
from sentinel_cls.labels import classes
from sentinel_cls.labels.samples import (
    Labelled,
    Sample,
    Skip,
    parse_split,
    split_folder,
    split_word,
)
from sentinel_cls.labels.table_text import Row, read_rows

_FILE_COLUMNS = {"path", "file", "filename", "file name", "file_name", "image", "name", "chip"}


class _Entry(NamedTuple):
    where: str
    file: str
    class_name: str
    split: str
    group: str


class _Files:
    """Finds an image by its path, its name or its stem."""

    def __init__(self, images: list[Path]) -> None:
        self._by_name: dict[str, list[Path]] = {}
        for image in images:
            stem = image.stem.replace(ANY_BAND, "").strip("_-. ")
            for name in {_fold(image.name), _fold(stem)}:
                self._by_name.setdefault(name, []).append(image)
        self._by_folder: dict[tuple[str, ...], dict[str, list[Path]]] = {}

    def find(self, cell: str) -> list[Path]:
        *folders, name = cell.replace("\\", "/").rstrip("/").split("/")
        tail: tuple[str, ...] = (_fold(name),)
        found = self._by_name.get(tail[0], [])
        # Folders only tell namesakes apart: the table may come from another machine.
        for folder in reversed(folders):
            if len(found) < 2 or folder in ("", ".", ".."):
                break
            found = self._folders_above(tail, found).get(_fold(folder), [])
            tail = (_fold(folder), *tail)
        if len(found) > 1:
            found = [path for path in found if name in (path.name, path.stem)] or found
        return found

    def _folders_above(self, tail: tuple[str, ...], paths: list[Path]) -> dict[str, list[Path]]:
        """The paths that end in `tail`, by the folder before it. Every chip may be a B04.tif."""
        if tail not in self._by_folder:
            groups = self._by_folder.setdefault(tail, {})
            for path in paths:
                groups.setdefault(_fold(path.parts[-len(tail) - 1 :][0]), []).append(path)
        return self._by_folder[tail]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def label_by_table(tables: list[Path], images: list[Path], data: DataConfig) -> Labelled:
    files = _Files(images)
    parsed = [_entries(table, files, data) for table in tables]
    found = classes.resolve_classes(
        [{e.class_name for e in rows if not classes.is_blank(e.class_name)} for rows, _ in parsed],
        data.positive,
    )
    labelled = Labelled([], found.positive, notes=[note for _, note in parsed])
    by_image: dict[Path, list[tuple[_Entry, Sample]]] = {}
    for table, (entries, _) in enumerate(parsed):
        for entry in entries:
            matches = files.find(entry.file)
            if len(matches) == 1:
                label = found.label(entry.class_name, table)
                sample = Sample(matches[0], entry.class_name, label, entry.split, entry.group)
                by_image.setdefault(matches[0], []).append((entry, sample))
            else:
                reason = f"it could be {some(matches, 3)}" if matches else "there is no such image"
                labelled.skips.append(Skip(f"{entry.where} ({entry.file})", reason, True))
    _check_folders(by_image, labelled)
    for image in images:
        _settle(image, by_image.get(image, []), data, labelled)
    if data.path and not any(sample.split for sample in labelled.samples):
        depth = len(data.path.parts)
        labelled.samples = [
            sample._replace(split=split_folder(sample.path.parts[depth:-1]))
            for sample in labelled.samples
        ]
    return labelled


def _check_folders(by_image: dict[Path, list[tuple[_Entry, Sample]]], labelled: Labelled) -> None:
    """Rows that name one file in different folders mean different files, and one is missing."""
    for image, rows in by_image.items():
        folders = [Path(entry.file.replace("\\", "/")).parent.name for entry, _ in rows]
        if len(set(folders) - {""}) > 1:
            strays = [folder not in ("", image.parent.name) for folder in folders]
            for (entry, _), stray in zip(list(rows), strays, strict=True):
                if stray:
                    name = f"{entry.where} ({entry.file})"
                    labelled.skips.append(Skip(name, "there is no such image", True))
            rows[:] = [row for row, stray in zip(rows, strays, strict=True) if not stray]


def _settle(
    image: Path, rows: list[tuple[_Entry, Sample]], data: DataConfig, labelled: Labelled
) -> None:
    said = [(entry, sample) for entry, sample in rows if not classes.is_blank(entry.class_name)]
    if len({(sample.label, sample.split, sample.group) for _, sample in said}) > 1:
        places = some(f"{e.where}: {e.class_name} {e.split} {e.group}".strip() for e, _ in said)
        labelled.skips.append(Skip(str(image), f"its rows conflict ({places})", True))
    elif said:
        labelled.samples.append(said[0][1])
    elif rows:
        labelled.skips.append(Skip(str(image), "its label is empty", False))
    elif data.unlabelled == "negative":
        labelled.samples.append(Sample(image, classes.UNLABELLED, 0))
    else:
        labelled.skips.append(Skip(str(image), "it has no row in the label table", False))


def _entries(table: Path, files: _Files, data: DataConfig) -> tuple[list[_Entry], Note]:
    rows = read_rows(table)
    file_at = _file_column(table, rows, files)
    header, body = _header_and_body(rows, file_at, files)
    # Excel and appended exports repeat the header.
    body = [row for row in body if not header or row.cells != header.cells]
    names: list[str] = []
    for place, cell in enumerate(header.cells if header else [""] * len(rows[0].cells), 1):
        names.append(cell if cell and cell not in names else f"column {place}")
    columns = {name: [row.cells[place] for row in body] for place, name in enumerate(names)}

    split = classes.find_column(names, ["split"]) or next(
        (name for name, cells in columns.items() if all(map(split_word, cells))), None
    )
    group = classes.find_column(names, ["group"])
    candidates = [
        name
        for name, cells in columns.items()
        if name not in (names[file_at], split, group) and any(cells) and not _is_index(cells)
    ]
    label = classes.label_column(names, candidates, data, table)
    if label is None and data.unlabelled != "negative":
        raise LabelError(
            f"{table} has no column of labels. Add one; or, if it lists just the positive chips, "
            "set data.unlabelled=negative."
        )
    entries = []
    for row in body:
        cells = dict(zip(names, row.cells, strict=True))
        where = f"{table.name}, line {row.line}"
        given = parse_split(cells[split], where) if split else ""
        name = cells[label] if label else "yes"
        entries.append(
            _Entry(where, row.cells[file_at], name, given, cells[group] if group else "")
        )
    start = f"from line {body[0].line}"
    if above := [row.cells[file_at] for row in rows if row.line < body[0].line]:
        start += f"; taken as header or title: {some(map(repr, above))}"
    return entries, Note(f"{table.name}: files in {names[file_at]!r}, labels in {label!r}, {start}")


def _is_index(cells: list[str]) -> bool:
    return len(cells) > 2 and len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))


def _file_column(table: Path, rows: list[Row], files: _Files) -> int:
    def merit(place: int) -> tuple[bool, int, int]:
        cells = {row.cells[place] for row in rows}
        matches = sum(bool(files.find(cell)) for cell in cells)
        titled = any(row.cells[place].lower() in _FILE_COLUMNS for row in rows[:5])
        named = titled or any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)
        # Files called 0.tif, 1.tif ... match a pandas index too, which comes first.
        return named and matches > 0, matches, place

    _, matches, place = max(map(merit, range(len(rows[0].cells))))
    if not matches:
        raise LabelError(
            f"{table} names none of the images. Its last row is: {some(rows[-1].cells)}. "
            "One column must hold file names, paths or stems; check data.path and data.labels."
        )
    return place


def _header_and_body(rows: list[Row], file_at: int, files: _Files) -> tuple[Row | None, list[Row]]:
    start = next(place for place, row in enumerate(rows) if files.find(row.cells[file_at]))
    seen = {(at, cell) for row in rows[start:] for at, cell in enumerate(row.cells) if cell}

    shapes = {shape for row in rows[start:] if "#" in (shape := _shape(row.cells[file_at]))}
    # What recurs further down is a repeated header.
    later = {tuple(row.cells) for row in rows[start:] if not any("." in c for c in row.cells)}

    def is_data(row: Row) -> bool:
        """A row whose file is missing must not pass for a header or a title."""
        cells = [cell for cell in row.cells if cell]
        if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:
            return False  # the header that pandas gives to unnamed columns
        if _shape(row.cells[file_at]) in shapes:
            return True
        others = [(at, cell) for at, cell in enumerate(row.cells) if at != file_at and cell]
        return row.cells[file_at].lower().endswith(IMAGE_SUFFIXES) or any(
            (at, cell) in seen or (classes.is_yes_or_no(cell) and cell.lower() != "y")
            for at, cell in others
            if row.cells[file_at] and row.cells[file_at].lower() not in _FILE_COLUMNS
        )

    while start and is_data(rows[start - 1]) and tuple(rows[start - 1].cells) not in later:
        start -= 1
    filled = sum(map(bool, rows[start].cells))
    headers = [row for row in rows[:start] if sum(map(bool, row.cells)) >= min(2, filled)]
    titled = [row for row in headers if row.cells[file_at].lower() in _FILE_COLUMNS]
    return ((titled or headers)[-1] if headers else None), rows[start:]


def _shape(name: str) -> str:
    """Equal for names that differ only in their numbers."""
    return re.sub(r"\d+", "#", name.replace("#", ""))
