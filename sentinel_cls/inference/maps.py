"""A scene's map on disk: the probabilities, and the detections and picture made from them."""

from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import rasterio
from pydantic import BaseModel
from rasterio.io import MemoryFile

from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.inputs import is_detections
from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.imagery.products import locate
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.inference.backends import Predictor
from sentinel_cls.inference.detections import overlay, write_detections
from sentinel_cls.inference.scan import Scan, make_windows
from sentinel_cls.inference.windows import WindowGrid
from sentinel_cls.runtime.files import atomic, digest, parse_stored
from sentinel_cls.runtime.outputs import output, require_unedited

FORMAT = 1
MAP_SUFFIXES = (".tif", ".tiff")
_TAG = "sentinel_cls"


@dataclass(frozen=True)
class SceneMap:
    """The files written for one scene."""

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
    scaling: dict[str, tuple[float, float]] | None = None  # each band's scale and offset

    @classmethod
    def read(cls, path: Path) -> tuple[Self, np.ndarray]:
        try:
            with rasterio.open(path, driver="GTiff") as file:
                return parse_stored(cls, file.tags()[_TAG], path), file.read(1)
        except (OSError, KeyError, ValueError, rasterio.errors.RasterioError) as error:
            raise StoreError(f"{path} is not a map written by `sentinel-cls predict`.") from error


def map_scene(
    model: Predictor, path: Path, out: Path, config: Config, overwrite: bool = False
) -> SceneMap:
    if out.suffix.lower() not in MAP_SUFFIXES:
        raise ConfigError(f"A map is a GeoTIFF, and {out} is not named like one. Use map.tif.")
    settings, options = config.predict, model.read_options(config.data)
    threshold = model.threshold if settings.threshold is None else settings.threshold
    backdrop_file = out.with_name(f".{out.stem}.backdrop.png")
    vector, picture = out.with_suffix(f".{settings.vector}"), out.with_suffix(".png")
    if out.exists() and any(
        out.samefile(m.path) for m in locate(path).members if Path(m.path).exists()
    ):
        raise StoreError(f"{out} is the scene itself. Name the map otherwise.")
    old, scores = _existing(out)
    written_last = picture if old else None
    for file in () if overwrite else (out, vector, picture):
        foreign = file == vector and file.exists() and not is_detections(file)
        require_unedited(file, None if foreign else written_last)
    with Scene(path, options) as scene:
        windows = make_windows(scene, model, settings.stride)
        rows, columns = windows.rows, windows.columns
        info = MapInfo(
            key=_scan_key(model, path, options, config),
            scene=path.resolve(),
            options=options,
            chip=(rows.chip, columns.chip),
            stride=(rows.stride, columns.stride),
            threshold=threshold,
            fingerprint=model.spec.fingerprint,
            scaling={band: astuple(s)[:2] for band, s in scene.scaling.items()},
        )
        reused = old is not None and _same_scan(old, info) and backdrop_file.exists()
        if not reused:
            scan = Scan(model, scene, windows, settings)
            scores = scan.run()
            with atomic(backdrop_file) as draft:
                draft.write_bytes(pixels.to_png(scan.backdrop))
    if info != old or not reused:
        _write_map(out, scores, windows, info)
    with output(vector, overwrite=True) as draft:
        count = write_detections(draft, scores, windows, threshold, settings.merge)
    backdrop = cv2.imdecode(np.fromfile(backdrop_file, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert backdrop is not None
    with output(picture, overwrite=True) as draft:
        draft.write_bytes(pixels.to_png(overlay(backdrop, scores >= threshold, windows)))
    return SceneMap(path, out, vector, picture, count, reused)


def _existing(out: Path) -> tuple[MapInfo | None, np.ndarray]:
    try:
        return MapInfo.read(out)
    except StoreError:
        return None, np.empty(0)


def _same_scan(old: MapInfo, new: MapInfo) -> bool:
    if old.scaling is None:  # the first maps did not record it, and a STAC item may have changed it
        return old.key == new.key and not any(m.asset for m in locate(new.scene).members)
    return (old.key, old.scaling) == (new.key, new.scaling)


def _scan_key(model: Predictor, path: Path, options: ReadOptions, config: Config) -> str:
    product, settings = locate(path), config.predict
    members = [Path(member.path) for member in product.members]
    files = [file for file in members if file.exists()] or [path]  # a zip's are inside it
    return digest(
        model.spec.model_dump(exclude={"threshold"}, exclude_unset=True),
        [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        [options.key, repr(product.xml), settings.stride, settings.max_cloud],
        settings.area and settings.area.is_file() and settings.area.read_bytes().hex(),
    )


def _write_map(out: Path, scores: np.ndarray, windows: WindowGrid, info: MapInfo) -> None:
    height, width = scores.shape
    # Built in memory: GDAL only logs a failed write, and would leave half a file on a full disk.
    with MemoryFile() as memory:
        with memory.open(
            driver="COG",
            height=height,
            width=width,
            count=1,
            dtype="float32",
            crs=windows.scene.crs,
            transform=windows.transform,
            nodata=np.nan,
            compress="deflate",
            overview_resampling="average",
        ) as file:
            file.write(scores, 1)
            file.descriptions = ("probability",)
            file.update_tags(**{_TAG: info.model_dump_json()})
        with output(out, overwrite=True) as partial:
            partial.write_bytes(memory.read())
