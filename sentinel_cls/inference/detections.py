"""The cells of a map that pass the threshold, as polygons and as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import features
from scipy import ndimage

from sentinel_cls.geo.grid import WGS84, convert
from sentinel_cls.geo.vectors import write_features
from sentinel_cls.inference.windows import WindowGrid

_HIGHLIGHT = (255, 214, 10)


def write_detections(
    path: Path, scores: np.ndarray, windows: WindowGrid, threshold: float, merge: bool
) -> int:
    """Returns how many there are."""
    found = scores >= threshold
    if merge:
        patches, count = ndimage.label(found)
    else:
        patches, count = (found.cumsum().reshape(found.shape) * found).astype(np.int32), found.sum()
    outlines: Any = np.empty(count, object)
    for outline, number in features.shapes(patches, found, transform=windows.transform):
        outlines[int(number) - 1] = shapely.geometry.shape(outline)
    grid = windows.scene
    assert grid.crs
    crs = grid.crs
    outlines = shapely.intersection(outlines, shapely.Polygon(grid.corners(grid.whole)))
    outlines = shapely.transform(outlines, lambda xy: convert(crs, WGS84, xy))
    members, values = patches[found] - 1, scores[found].astype(float)
    cells, best = np.bincount(members, minlength=count), np.zeros(count)
    np.maximum.at(best, members, values)
    mean = np.bincount(members, values, count) / np.maximum(cells, 1)
    order = np.argsort(-best, kind="stable")
    columns = {"probability": best.round(6), "mean_probability": mean.round(6), "cells": cells}
    write_features(
        path, "detections", "Polygon", outlines[order], {k: v[order] for k, v in columns.items()}
    )
    return int(count)


def overlay(backdrop: np.ndarray, found: np.ndarray, windows: WindowGrid) -> np.ndarray:
    """Detections tinted and outlined over the scene in true colour."""
    zoom = max(1, 600 // max(backdrop.shape))
    picture = backdrop.repeat(zoom, 0).repeat(zoom, 1)
    cells = []
    for axis, side in zip((windows.rows, windows.columns), picture.shape, strict=False):
        centres = (np.arange(side) + 0.5) * axis.length / side
        cells.append(((centres - axis.origin) // axis.stride).astype(int))
    inside = found[np.ix_(*cells)]
    picture[inside] = 0.8 * picture[inside] + 0.2 * np.array(_HIGHLIGHT)
    picture[inside & ~ndimage.binary_erosion(inside, iterations=2)] = _HIGHLIGHT
    return picture
