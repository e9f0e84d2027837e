"""Points and polygons from GeoJSON, GeoPackage or a shapefile, in any CRS."""

import warnings
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import shapely

from sentinel_cls.errors import LabelError, some
from sentinel_cls.geo.grid import WGS84, Grid, Window, convert, to_lonlat


@dataclass(frozen=True)
class Features:
    """The geometries and attributes of one vector file."""

    path: Path
    geometries: np.ndarray  # in degrees; None where a feature has none
    columns: dict[str, list[str]]  # as text; "" where empty


def read_features(path: Path) -> Features:
    import pyogrio

    if not path.is_file():
        raise LabelError(f"There is no file {path}. Check the path.")
    try:
        layers = [name for name, kind in pyogrio.list_layers(path) if kind]
        if len(layers) != 1:
            raise LabelError(
                f"{path} has {len(layers)} layers of features ({some(layers)}). "
                "Save the one you mean as a file of its own."
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL remarks on ids and field types
            meta, _, wkb, fields = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
    except (RuntimeError, ValueError) as error:
        raise LabelError(f"Cannot read {path} as a vector file: {error}") from error
    if not meta["crs"]:
        raise LabelError(f"{path} has no CRS. Assign one in QGIS, or restore its .prj file.")
    if meta["crs"] == WGS84 and np.abs(shapely.get_coordinates(geometries)).max(initial=0) > 360:
        raise LabelError(
            f"{path} is declared in degrees, but its coordinates are not. "
            "Save it in EPSG:4326, or as a GeoPackage with its CRS."
        )
    geometries = shapely.transform(geometries, lambda xy: convert(meta["crs"], WGS84, xy))
    columns = {
        name: [_as_text(value) for value in values]
        for name, values in zip(meta["fields"], fields, strict=True)
    }
    return Features(path, shapely.make_valid(geometries), columns)


def _as_text(value: object) -> str:
    if isinstance(value, list | np.ndarray):
        return "+".join(map(_as_text, value))
    if isinstance(value, float | np.floating):  # a column of integers with gaps comes as floats
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()


def read_area(path: Path) -> shapely.Geometry:
    """All polygons of a file as one, in degrees."""
    area = shapely.union_all(read_features(path).geometries)
    if not area.area:
        raise LabelError(f"{path} holds no polygon. Draw the area as one or more polygons.")
    return area


def in_pixels(geometries: np.ndarray, grid: Grid) -> np.ndarray:
    """Geometries in degrees, as (column, row) on a grid. Empty where they are far from it."""
    assert grid.crs and grid.transform
    outline = to_lonlat(grid.crs, np.array([grid.corners(Window(0, 0, grid.height, grid.width))]))
    low, high = outline[0].min(0), outline[0].max(0)
    margin = (high - low) / 2
    # A projection fails far outside its zone, and bends long edges.
    near = shapely.intersection(geometries, shapely.box(*(low - margin), *(high + margin)))
    near = shapely.segmentize(near, 0.05)
    matrix = np.array((~grid.transform)[:6]).reshape(2, 3)
    crs = grid.crs
    return shapely.transform(
        near, lambda xy: convert(WGS84, crs, xy) @ matrix[:, :2].T + matrix[:, 2]
    )


def write_features(
    path: Path, layer: str, kind: str, geometries: np.ndarray, columns: dict[str, np.ndarray]
) -> None:
    """Write geometries in degrees, as GeoJSON or GeoPackage by the file's extension."""
    import pyogrio

    geojson = path.suffix.lower() != ".gpkg"
    content = BytesIO()  # GDAL would not notice a full disk
    pyogrio.raw.write(
        content,
        shapely.to_wkb(geometries),
        list(columns.values()),
        list(columns),
        layer=layer,
        driver="GeoJSON" if geojson else "GPKG",
        geometry_type=kind,
        crs=WGS84,
        layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": 8} if geojson else None,
    )
    path.write_bytes(content.getvalue())
