"""Where the labels lie in each scene of a cache: what scoring or training on whole scenes needs."""

import json
from pathlib import Path

import numpy as np
import shapely

from sentinel_cls.dataset.cache import GROUND
from sentinel_cls.errors import StoreError
from sentinel_cls.labels.samples import SceneLabels
from sentinel_cls.runtime.files import check_format, write_json

__all__ = ["GROUND", "SceneLabels", "read_ground", "write_ground"]

_FORMAT = 1
_SHAPES = ("positives", "negatives")


def write_ground(cache_path: Path, scenes: list[SceneLabels]) -> None:
    records = [
        vars(scene)
        | {key: shapely.to_wkb(getattr(scene, key), hex=True).tolist() for key in _SHAPES}
        for scene in scenes
    ]
    write_json(cache_path / GROUND, {"format": _FORMAT, "scenes": records})


def read_ground(cache_path: Path) -> list[SceneLabels] | None:
    """Every usable scene of a cache. None if its chips were not cut from scenes."""
    path = cache_path / GROUND
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], _FORMAT, path)
        return [
            SceneLabels(
                **record
                | {key: shapely.from_wkb(np.array(record[key], object)) for key in _SHAPES}
                | {"path": Path(record["path"])}
                | {"transform": record["transform"] and tuple(record["transform"])}
            )
            for record in stored["scenes"]
        ]
    except (ValueError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
        raise StoreError(
            f"{path} is damaged. Remove its cache (`sentinel-cls cache`), and run ingest again."
        ) from error
