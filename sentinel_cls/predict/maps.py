"""A scene's map on disk: the probabilities, and the detections and picture made from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import rasterio
from pydantic import BaseModel
from rasterio.io import MemoryFile

from sentinel_cls.config import Config
from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.imagery.products import locate
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.ingest.inputs import is_detections
from sentinel_cls.predict.classifier import Classifier
from sentinel_cls.predict.detections import overlay, write_detections, write_picture
from sentinel_cls.predict.lattice import Lattice
from sentinel_cls.predict.scan import Scan, make_lattice
from sentinel_cls.storage import atomic, digest, parse_stored

FORMAT = 1
MAP_SUFFIXES = (".tif", ".tiff")
_TAG = "sentinel_cls"


@dataclass(frozen=True)
class SceneMap:
    scene: Path
    map: Path
    detections: Path
    picture: Path
    count: int  # of detections
    reused: bool  # the scene was not scanned again


class MapInfo(BaseModel):
    """Kept in the map's tags: how it was made."""

    format: int = FORMAT
    key: str  # of all that decides the probabilities
    scene: Path
    options: ReadOptions
    chip: tuple[int, int]
    stride: tuple[int, int]
    threshold: float
    fingerprint: str

    @classmethod
    def read(cls, path: Path) -> tuple[Self, np.ndarray]:
        try:
            with rasterio.open(path, driver="GTiff") as file:
                return parse_stored(cls, file.tags()[_TAG], path), file.read(1)
        except (OSError, KeyError, ValueError, rasterio.errors.RasterioError) as error:
            raise StoreError(f"{path} is not a map written by `sentinel-cls predict`.") from error


def map_scene(model: Classifier, path: Path, out: Path, config: Config) -> SceneMap:
    if out.suffix.lower() not in MAP_SUFFIXES:
        raise ConfigError(f"A map is a GeoTIFF, and {out} is not named like one. Use map.tif.")
    settings, options = config.predict, model.read_options(config.data)
    threshold = model.threshold if settings.threshold is None else settings.threshold
    backdrop_file = out.with_name(f".{out.stem}.backdrop.png")
    vector, picture = out.with_suffix(f".{settings.vector}"), out.with_suffix(".png")
    old, scores = _existing(out)
    if vector.exists() and not is_detections(vector):
        raise StoreError(f"{vector} would be overwritten by detections. Name the map otherwise.")
    if picture.exists() and not (old or backdrop_file.exists()):
        raise StoreError(f"{picture} would be overwritten by the map's picture. Rename either.")
    with Scene(path, options) as scene:
        lattice = make_lattice(scene, model, settings.stride)
        rows, columns = lattice.rows, lattice.columns
        info = MapInfo(
            key=_scan_key(model, path, options, config),
            scene=path.resolve(),
            options=options,
            chip=(rows.chip, columns.chip),
            stride=(rows.stride, columns.stride),
            threshold=threshold,
            fingerprint=model.spec.fingerprint,
        )
        reused = old is not None and old.key == info.key and backdrop_file.exists()
        if not reused:
            scan = Scan(model, scene, lattice, settings)
            scores = scan.run()
            write_picture(backdrop_file, scan.backdrop)
    if info != old or not reused:
        _write_map(out, scores, lattice, info)
    count = write_detections(vector, scores, lattice, threshold, settings.merge)
    backdrop = cv2.imdecode(np.fromfile(backdrop_file, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert backdrop is not None
    write_picture(picture, overlay(backdrop, scores >= threshold, lattice))
    return SceneMap(path, out, vector, picture, count, reused)


def _existing(out: Path) -> tuple[MapInfo | None, np.ndarray]:
    """The earlier map at `out`. Any other file there is the user's."""
    try:
        return MapInfo.read(out) if out.exists() else (None, np.empty(0))
    except StoreError as error:
        raise StoreError(f"{error} It is left alone: remove it, or choose another name.") from error


def _scan_key(model: Classifier, path: Path, options: ReadOptions, config: Config) -> str:
    product, settings = locate(path), config.predict
    members = [Path(member.path) for member in product.members]
    files = [file for file in members if file.exists()] or [path]  # a zip's are inside it
    return digest(
        model.spec.model_dump(exclude={"threshold"}),
        [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        [repr(options), repr(product.xml), settings.stride, settings.max_cloud],
        settings.area and settings.area.is_file() and settings.area.read_bytes().hex(),
    )


def _write_map(out: Path, scores: np.ndarray, lattice: Lattice, info: MapInfo) -> None:
    height, width = scores.shape
    # Built in memory: GDAL only logs a failed write, and would leave half a file on a full disk.
    with MemoryFile() as memory:
        with memory.open(
            driver="COG",
            height=height,
            width=width,
            count=1,
            dtype="float32",
            crs=lattice.scene.crs,
            transform=lattice.transform,
            nodata=np.nan,
            compress="deflate",
            overview_resampling="average",
        ) as file:
            file.write(scores, 1)
            file.descriptions = ("probability",)
            file.update_tags(**{_TAG: info.model_dump_json()})
        with atomic(out) as partial:
            partial.write_bytes(memory.read())
