"""Tables whose rows are places: in two columns of coordinates, or as WKT or GeoJSON."""

import re
from collections.abc import Callable, Sequence
from unicodedata import normalize

import numpy as np
import shapely

from sentinel_cls.errors import LabelError
from sentinel_cls.geo.grid import WGS84
from sentinel_cls.geo.vectors import Features, in_degrees
from sentinel_cls.labels.classes import find_column
from sentinel_cls.labels.table_text import Columns, Row, Sheet, by_column

_BEFORE = r"(decimal|cent(er|re|roid)|gps|point|plot|sample|site|utm|coord|wgs|pl)?"
_AFTER = r"(dd|deg(rees?)?|dec(imal)?|wgs|utm|coord(inate)?|m|e|n|cent(er|re|roid))*"
# Longitude and latitude come first, since a table may have a pixel's x and y too.
_AXES = [
    [re.compile(f"{_BEFORE}({axis}){_AFTER}") for axis in pair]
    for pair in (
        ("longitude?|long?|lng|längen?(grad)?", "latitude?|lat|breiten?(grad)?"),
        ("x|east(ing)?", "y|north(ing)?"),
    )
]
_WKT = r"(SRID=\d+;)?(MULTI|GEOMETRY)?(POINT|POLYGON|LINESTRING|COLLECTION)\s?(ZM?|M)?\s?\("
_GEOMETRY = re.compile(rf'{_WKT}|\{{.*"(coordinates|geometries)"', re.IGNORECASE | re.DOTALL)
_GEOMETRY_COLUMNS = ("wkt", "geometry", "geom", "the geom", ".geo", "wkb", "wkb geometry")
_CRS_COLUMNS = ("epsg", "crs", "srid", "epsg code")
_NUMBER = r"(\d+(?:\.\d*)?)"
_MINUTES = rf"(?:{_NUMBER}(?:['\u2032\u2019 :] ?(?:{_NUMBER}\W*)?)?)?"
_ANGLE = re.compile(rf"([-+NSEW])? ?{_NUMBER}(?:[° :] ?{_MINUTES})? ?([NSEW])?")
_THOUSANDS = re.compile(r"-?\d{1,3}([ ,.'])\d{3}(?:(?:\1\d{3})+|(?!\1)(?=[.,]))([.,]\d+)?")
_TITLE_ROWS = 30


def coordinate_columns(names: Sequence[str]) -> list[str]:
    """The columns of x and y, or none."""
    letters = {name: re.sub(r"\(.*\)|\[.*\]|[\W\d_]", "", name.casefold()) for name in names}
    for axes in _AXES:
        found = [[name for name in names if axis.fullmatch(letters[name])] for axis in axes]
        if all(found):
            return [those[0] for those in found]
    return []


def find_header(sheet: Sheet) -> int | None:
    """The index of the row that names the columns: -1 if none does, None if it has no places."""
    for index, row in enumerate(sheet.rows[:_TITLE_ROWS]):
        if coordinate_columns(row.cells) or find_column(row.cells, _GEOMETRY_COLUMNS):
            return index
        if any(map(_GEOMETRY.match, row.cells)):
            return index - 1 if sum(map(bool, sheet.rows[index - 1].cells)) > 1 else -1
    return None


def table_features(sheet: Sheet, imagery_crs: Callable[[], str | None]) -> Features:
    """`imagery_crs` is asked only for coordinates that are no degrees and name no CRS."""
    at = find_header(sheet)
    header: Row | None = sheet.rows[at] if at is not None and at >= 0 else None
    body = [row for row in sheet.rows[(at or 0) + 1 :] if not header or row.cells != header.cells]
    if at is None or not body:
        raise LabelError(
            f"{sheet.title} has no coordinates. It needs columns called longitude and latitude, "
            "or one of WKT, and a row for each label."
        )
    columns = by_column(header, body)
    crs_column = find_column(columns, _CRS_COLUMNS)
    systems = np.array(columns.pop(crs_column) if crs_column else [""] * len(body), object)
    shapes, in_lonlat = _take_shapes(columns, sheet.title)
    systems = np.where(codes := shapely.get_srid(shapes).clip(0), codes.astype(str), systems)

    west, south, east, north = shapely.bounds(shapes).T
    beyond = (np.maximum(-west, east) > 360) | (np.maximum(-south, north) > 90)
    if beyond.sum() <= np.isfinite(west).sum() / 2:
        if in_lonlat or not systems.all():  # a CRS beside longitudes is of something else
            shapes[beyond], systems[:] = None, WGS84
    elif not systems[beyond].all():
        systems[systems == ""] = _assumed_crs(sheet, shapes, imagery_crs)
    for crs in set(systems):
        named = f"EPSG:{crs.partition('.')[0]}" if crs[:1].isdecimal() else crs
        shapes[systems == crs] = in_degrees(shapes[systems == crs], named or WGS84, sheet.path)
    return Features(sheet.path, sheet.name, shapes, columns, [row.line for row in body])


def _assumed_crs(sheet: Sheet, shapes: np.ndarray, imagery_crs: Callable[[], str | None]) -> str:
    if np.nanmax(np.abs(shapely.total_bounds(shapes))) <= 360:
        raise LabelError(f"{sheet.title}: its latitudes exceed 90. Are they the longitudes?")
    if not (crs := imagery_crs()):
        raise LabelError(
            f"{sheet.title}: its coordinates are no degrees, and their CRS is not known. "
            "Add a column `epsg` with its code, such as 32633."
        )
    return crs


def _take_shapes(columns: Columns, title: str) -> tuple[np.ndarray, bool]:
    """Remove the columns that hold places. Returns those, and whether they are called degrees."""
    written = [name for name, cells in columns.items() if any(map(_GEOMETRY.match, cells[:100]))]
    chosen = find_column(written, _GEOMETRY_COLUMNS) or next(iter(written), None)
    texts, axes = {name: columns.pop(name) for name in written}, coordinate_columns(list(columns))
    if chosen:
        shapes = np.array([_shape(cell) for cell in texts[chosen]], object)
        # Earth Engine writes empty geometries unless it is asked for them.
        if not axes or shapely.get_num_coordinates(shapes).any():
            return shapely.force_2d(shapes), False
    if axes:
        x, y = ([_number(cell) for cell in columns.pop(name)] for name in axes)
        points = shapely.points(x, y)
        points[~np.isfinite([x, y]).all(axis=0)] = None
        return points, "lat" in axes[1].casefold()
    cells = columns.pop(find_column(columns, _GEOMETRY_COLUMNS) or "", [])
    shapes = shapely.from_wkb(np.array(cells, object), on_invalid="ignore")
    if not shapely.is_geometry(shapes).any():
        raise LabelError(f"{title}: its geometries are neither WKT, WKB nor GeoJSON.")
    return shapely.force_2d(shapes), False


def _shape(cell: str) -> shapely.Geometry | None:
    if cell.startswith("{"):
        return shapely.from_geojson(cell, on_invalid="ignore")
    srid, _, text = normalize("NFKC", cell).rpartition(";")
    shape = shapely.from_wkt(text, on_invalid="fix")
    return shapely.set_srid(shape, int(srid[5:])) if srid[5:].isdecimal() else shape


def _number(cell: str) -> float:
    """Also with a decimal comma, or in degrees, minutes and seconds. NaN if it is none."""
    text = normalize("NFKC", cell.replace("º", "°")).upper().replace("\u2212", "-").lstrip("'")
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        if not (match := _ANGLE.fullmatch(text)):
            return np.nan
    before, *parts, after = match.groups()
    value = sum(float(part or 0) / 60**place for place, part in enumerate(parts))
    return -value if {before, after} & {"-", "S", "W"} else value
