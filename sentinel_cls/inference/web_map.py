"""A map to send: one HTML file with the scene, its detections and Leaflet. It opens offline."""

import base64
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import shapely
from PIL import Image

from sentinel_cls.geo.grid import WGS84, Grid, convert
from sentinel_cls.runtime.files import write_text

_WEB = Path(__file__).with_name("web")


def write_web_map(
    path: Path,
    *,
    title: str,
    backdrop: np.ndarray,
    grid: Grid,
    outlines: Sequence[shapely.Geometry] | np.ndarray,
    scores: Sequence[float] | np.ndarray,
    areas: Sequence[float] | np.ndarray,
    threshold: float,
) -> None:
    """Write the page, whose slider starts at `threshold` and reaches down to the lowest score.

    backdrop: uint8 (height, width, 3), the whole scene in true colour at any reduction.
    outlines: polygons in the grid's pixels, as (column, row). `areas` are in square metres.
    """
    polygons = np.asarray(outlines, object)
    middles = shapely.get_coordinates(shapely.point_on_surface(polygons))
    # Both in float32, as scores are, so that the page counts what the vector file holds.
    probabilities = np.asarray(scores, np.float32).tolist()
    detections = [
        {"score": score, "area": round(float(area), 1), "at": at, "place": place, "rings": rings}
        for score, area, at, place, rings in zip(
            probabilities,
            areas,
            middles.round(2).tolist(),
            _places(middles, grid),
            map(_rings, polygons),
            strict=True,
        )
    ]
    scene = {
        "height": grid.height,
        "width": grid.width,
        "pixelMetres": grid.pixel_metres() if grid.georeferenced else None,
        "backdrop": _data_uri(backdrop),
        "threshold": float(np.float32(threshold)),
        "detections": sorted(detections, key=lambda detection: -detection["score"]),
    }
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(_WEB), autoescape=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = pages.get_template("map.html").render(
        title=title, scene=scene, verbatim=lambda name: (_WEB / name).read_text("utf-8")
    )
    write_text(path, page)


def _places(points: np.ndarray, grid: Grid) -> list[Any]:
    """The longitude and latitude of points (n, 2) in pixels."""
    if not (grid.crs and grid.transform):
        return [None] * len(points)
    matrix = np.array(grid.transform[:6]).reshape(2, 3)
    return convert(grid.crs, WGS84, points @ matrix[:, :2].T + matrix[:, 2]).round(5).tolist()


def _rings(outline: shapely.Geometry) -> list[Any]:
    """Shells and holes alike: the page fills them by the even-odd rule."""
    rings = shapely.get_rings(shapely.get_parts(outline))
    return [shapely.get_coordinates(ring)[:-1].round(2).tolist() for ring in rings]


def _data_uri(picture: np.ndarray) -> str:
    content = BytesIO()
    # Colour is not subsampled, since an object may be two pixels wide.
    Image.fromarray(picture).save(content, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
