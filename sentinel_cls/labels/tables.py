"""Labels from tables that name a chip's file in one column and its class in another."""

import re
from pathlib import Path
from typing import NamedTuple

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, counted, some
from sentinel_cls.imagery.finding import IMAGE_SUFFIXES
from sentinel_cls.labels import classes
from sentinel_cls.labels import columns as roles
from sentinel_cls.labels.file_names import ImageIndex
from sentinel_cls.labels.samples import Labelled, Sample, Skip, parse_split, splits_by_name
from sentinel_cls.labels.table_text import Row, Sheet, by_column

_FILE_COLUMNS = {"path", "file", "filename", "file name", "file_name", "image", "name", "chip"}
_ID_COLUMN = re.compile(r"((image|img|chip|patch|tile|file|sample)[ _-]?)?(id|name|no|number)")


class _Entry(NamedTuple):
    line: int
    table: str
    file: str
    class_name: str
    split: str
    group: str

    @property
    def where(self) -> str:
        return f"{self.table}, line {self.line}"


def names_chips(sheet: Sheet, files: ImageIndex) -> bool:
    """Whether a table has a row for each image, rather than many places on a few."""
    rows = sheet.rows[:1000]
    return any(
        sum(bool(files.find(c)) or c.lower().endswith(IMAGE_SUFFIXES) for c in set(cells))
        >= max(len(rows) / 2, 3 if cells[-1].isdecimal() else 1)
        for cells in zip(*(row.cells for row in rows), strict=True)
    )


def label_by_table(
    sheets: list[Sheet], images: list[Path], data: DataConfig, passed_over: list[Path] | None = None
) -> Labelled:
    """Rows may name files that were `passed_over`."""
    files, ignored = ImageIndex(images), ImageIndex(passed_over or [])
    labelled = Labelled([], ())
    sheets = _with_images(sheets, files, labelled)
    splits = splits_by_name([sheet.name for sheet in sheets])
    by_name = roles.wanted(data) & {classes.class_key(sheet.name) for sheet in sheets}
    parsed = [
        _entries(sheet, split, sheet.name if by_name else None, files, data, labelled)
        for sheet, split in zip(sheets, splits, strict=True)
    ]
    found = classes.resolve_classes(
        [{e.class_name for e in rows if not classes.is_blank(e.class_name)} for rows in parsed],
        data.positive,
    )
    labelled.positive, excluded = found.positive, 0
    labelled.notes += found.notes
    by_image: dict[Path, list[tuple[_Entry, Sample]]] = {}
    for table, entries in enumerate(parsed):
        for entry in entries:
            matches = files.find(entry.file)
            if _means_other_file(entry.file, matches, ignored):
                excluded += 1
            elif len(matches) == 1:
                label = found.label(entry.class_name, table)
                sample = Sample(matches[0], entry.class_name, label, entry.split, entry.group)
                by_image.setdefault(matches[0], []).append((entry, sample))
            else:
                reason = f"it could be {some(matches, 3)}" if matches else "there is no such image"
                labelled.skips.append(Skip(f"{entry.where} ({entry.file})", reason, True))
    if excluded:
        labelled.note(f"Not used, as their files were passed over: {counted(excluded, 'row')}")
    _check_folders(by_image, labelled)
    for image in images:
        _settle(image, by_image.get(image, []), data, labelled)
    return labelled


def _with_images(sheets: list[Sheet], files: ImageIndex, labelled: Labelled) -> list[Sheet]:
    """A workbook may have sheets of notes or totals beside its labels."""
    if len({sheet.path for sheet in sheets}) == len(sheets):
        return sheets
    useful = [names_chips(sheet, files) for sheet in sheets]
    paths = {sheet.path for sheet, use in zip(sheets, useful, strict=True) if use}
    kept = []
    for sheet, use in zip(sheets, useful, strict=True):
        if use or sheet.path not in paths:
            kept.append(sheet)
        else:
            labelled.note(f"Passed over, as it lists no chips: {sheet.title}")
    return kept


def _means_other_file(cell: str, matches: list[Path], ignored: ImageIndex) -> bool:
    """Whether a row is of a file that was passed over, though it may have a namesake."""
    others = ignored.find(cell)
    if not others or not matches:
        return bool(others)
    folder = Path(cell.replace("\\", "/")).parent.name
    same_kind = others[0].suffix == matches[0].suffix  # or else it is the match's preview
    return same_kind and others[0].parent.name == folder != matches[0].parent.name


def _check_folders(by_image: dict[Path, list[tuple[_Entry, Sample]]], labelled: Labelled) -> None:
    """Rows that name one file in different folders mean different files, and one is missing."""
    for image, rows in by_image.items():
        if len(rows) == 1:
            continue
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
        labelled.skips.append(Skip(f"{image} ({places})", "its rows conflict", True))
    elif said:
        labelled.samples.append(said[0][1])
    elif rows:
        labelled.skips.append(Skip(str(image), "its label is empty", False))
    elif data.unlabelled == "negative":
        labelled.samples.append(Sample(image, classes.UNLABELLED, 0))
    else:
        labelled.skips.append(Skip(str(image), "it has no row in the label table", False))


def _entries(
    sheet: Sheet,
    split: str,
    class_name: str | None,
    files: ImageIndex,
    data: DataConfig,
    labelled: Labelled,
) -> list[_Entry]:
    """`split` and `class_name` are what the table's name tells, for want of a column."""
    rows, title = sheet.rows, sheet.title
    file_at = _file_column(sheet, files, data)
    header, body = _header_and_body(rows, file_at, files)
    # Excel and appended exports repeat the header.
    body = [row for row in body if not header or row.cells != header.cells]
    columns = by_column(header, body)
    file = list(columns)[file_at]
    splits, groups = roles.split_and_group(columns, data)
    candidates = [
        name
        for name, cells in columns.items()
        if name not in (file, splits, groups) and any(cells) and not _is_index(cells)
    ]
    label, cells = roles.class_cells(columns, candidates, data, title)
    if cells is None and not class_name and data.unlabelled != "negative":
        raise LabelError(
            f"{sheet.path} has no column of labels. Add one; or, if it lists just the positive "
            "chips, set data.unlabelled=negative."
        )
    start = f"from line {body[0].line}"
    if above := [row.cells[file_at] for row in rows if row.line < body[0].line]:
        start += f"; taken as header or title: {some(map(repr, above))}"
    labelled.note(f"{title}: files in {file!r}, labels in {label or 'its name'}, {start}")
    return [
        _Entry(
            *(row.line, title, row.cells[file_at], cells[n] if cells else class_name or "yes"),
            (splits and parse_split(columns[splits][n], f"{title}, line {row.line}")) or split,
            columns[groups][n] if groups else "",
        )
        for n, row in enumerate(body)
    ]


def _is_index(cells: list[str]) -> bool:
    return len(cells) > 2 and len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))


def _file_column(sheet: Sheet, files: ImageIndex, data: DataConfig) -> int:
    columns = list(zip(*(row.cells for row in sheet.rows), strict=True))
    places = _given_column(sheet, data.file_column) if data.file_column else range(len(columns))

    def merit(place: int) -> tuple[bool, bool, int]:
        cells, top = set(columns[place]), [cell.lower() for cell in columns[place][:5]]
        matches = sum(bool(files.find(cell)) for cell in cells)
        named = not _FILE_COLUMNS.isdisjoint(top) or any(
            cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells
        )
        is_id = any(map(_ID_COLUMN.fullmatch, top)) and matches > len(cells) / 2
        return named and matches > 0, is_id, matches

    merits = {place: merit(place) for place in places}
    best = max(merits, key=merits.__getitem__)
    if not merits[best][2]:
        raise LabelError(
            f"{sheet.title} names none of the images, and has no coordinates. Its last row is: "
            f"{some(cell[:40] for cell in sheet.rows[-1].cells)}. It needs a column of file names, "
            "or columns called longitude and latitude, or WKT. Check data.path and data.labels."
        )
    if any(merits[best][:2]):
        return best
    # Files called 0.tif, 1.tif ... match any column of such numbers, and a row number too.
    rivals = [place for place in places if merits[place][2] >= 0.8 * merits[best][2]]
    rivals = [place for place in rivals if not _numbers_rows(columns, place)] or rivals
    meanings = {tuple(path for cell in columns[p] for path in files.find(cell)) for p in rivals}
    if len(meanings) > 1:
        raise LabelError(
            f"{sheet.title}: it is unclear which column names the files. Set data.file_column to "
            f"one of {some(place + 1 for place in rivals)}, or to that column's name."
        )
    return max(rivals, key=merits.__getitem__)


def _numbers_rows(columns: list[tuple[str, ...]], place: int) -> bool:
    """Whether a column is the index that pandas and R write first, with no name."""
    cells = [cell for cell in columns[place] if cell and not cell.startswith("Unnamed")]
    start = int(cells[:1] == ["1"])
    return place == 0 and cells == [str(n) for n in range(start, start + len(cells))]


def _given_column(sheet: Sheet, name: str) -> list[int]:
    for row in sheet.rows[:20]:
        found = classes.find_column(row.cells, [roles.column_key(name)])
        if found and not name.isdecimal():
            return [row.cells.index(found)]
    if name.isdecimal() and 0 < int(name) <= len(sheet.rows[0].cells):
        return [int(name) - 1]
    raise LabelError(
        f"data.file_column: {sheet.title} has no column {name!r}. "
        f"Its first row is {some(sheet.rows[0].cells, 20)}."
    )


def _header_and_body(
    rows: list[Row], file_at: int, files: ImageIndex
) -> tuple[Row | None, list[Row]]:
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
