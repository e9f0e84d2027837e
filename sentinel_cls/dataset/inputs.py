"""Where the data and its labels are, and whether they have changed. Opens no image."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sentinel_cls.config.sections import Config, DataConfig
from sentinel_cls.errors import ConfigError, ImageryError, LabelError
from sentinel_cls.imagery import vrt
from sentinel_cls.imagery.finding import ANY_BAND, SIDECARS, by_pattern, holds_image
from sentinel_cls.imagery.folders import walk
from sentinel_cls.imagery.metadata import MAX_SHARED_ITEMS, PRODUCT_XMLS
from sentinel_cls.imagery.products import locate
from sentinel_cls.labels import discovery
from sentinel_cls.labels.discovery import is_detections
from sentinel_cls.runtime.files import digest

__all__ = ["DEMO_SCENE", "FETCH_RECORD", "Inputs", "is_detections", "resolve_data"]

DEMO_SCENE = Path(__file__).resolve().parents[1] / "demo" / "scene"
_DEMO_LABELS = DEMO_SCENE.with_name("salt_marsh.geojson")
FETCH_RECORD = ".fetch.json"

Stamp = tuple[int, int, int]


def resolve_data(config: Config) -> DataConfig:
    """The data settings, with the demo or a download's folder filled in."""
    data = config.data
    if data.path:
        return data
    if data.url:
        return data.model_copy(
            update={"path": config.workdir / "downloads" / digest(data.checksum)}
        )
    extra = [file for file in data.labels or () if file.resolve() != _DEMO_LABELS]
    if len(extra) == len(data.labels or ()) and not all(map(discovery.is_review, extra)):
        return data.model_copy(update={"path": DEMO_SCENE})  # only a review adds to the demo's
    demo = {"path": DEMO_SCENE, "labels": (_DEMO_LABELS, *extra), "size": data.size or 32}
    return data.model_copy(update=demo | {"unlabelled": data.unlabelled or "negative"})


def _stamp(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116  once for each chip, and Path is slow to make
    except OSError:  # a broken link, which the reader reports
        return 0, 0, 0
    # The change time catches a replaced file even when its size and date were kept.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass
class Inputs:
    """The files of one data set, listed once."""

    data: DataConfig
    test_region: Path | None

    def __post_init__(self) -> None:
        assert self.data.path
        self.root = self.data.path
        if not self.root.exists():
            raise ConfigError(f"data.path: there is no file or folder {self.root}. Check the path.")
        top = self.root if self.root.is_dir() else self.root.parent
        listing = walk(top, self.data.exclude)
        self._names = dict(listing if self.root.is_dir() else [next(listing)])
        self._sidecars: dict[str, list[str]] = {}
        self._band_files: dict[str, dict[str, list[str]]] = {}

    @cached_property
    def _stamps(self) -> dict[str, dict[str, Stamp]]:
        return {
            folder: {
                name: _stamp(f"{folder}/{name}") for name in names if self._matters(folder, name)
            }
            for folder, names in self._names.items()
        }

    def _matters(self, folder: str, name: str) -> bool:
        if name.lower().endswith(SIDECARS):
            return True
        return holds_image(folder, name) if self._whole_folder else name == self.root.name

    @cached_property
    def _whole_folder(self) -> bool:
        return self.root.is_dir()

    @cached_property
    def _described(self) -> list[Stamp]:
        """Of the files behind a data.path that is a STAC item, or a product's XML or manifest."""
        if not self._whole_folder and self.root.suffix.lower() in (".json", ".xml", ".safe"):
            with suppress(ImageryError):  # said in full when the image is read
                return [_stamp(member.location) for member in locate(self.root).members]
        return []

    @cached_property
    def _linked(self) -> dict[str, list[Stamp]]:
        """Of the files behind each VRT, which may lie anywhere."""
        found = {}
        for folder, names in self._stamps.items():
            for path in (Path(folder, name) for name in names if name.lower().endswith(".vrt")):
                with suppress(ImageryError):  # said in full when the image is read
                    found[str(path)] = [_stamp(file) for file in vrt.linked_files(path)]
        return found

    @property
    def fetch_recipe(self) -> dict[str, Any] | None:
        """The settings of `fetch` that made this imagery, if it made it."""
        record = self.root / FETCH_RECORD
        return json.loads(record.read_bytes())["recipe"] if record.is_file() else None

    @cached_property
    def named_label_files(self) -> list[Path]:
        return [self._find(file) for file in self.data.labels or ()]

    @cached_property
    def label_files(self) -> list[Path]:
        """Those in data.labels, or else those among the data; and any lists of splits."""
        names = {folder: [*those] for folder, those in self._names.items()}
        if self.test_region and self.test_region.name in names.get(
            str(self.test_region.parent), ()
        ):
            names[str(self.test_region.parent)].remove(self.test_region.name)
        lists = discovery.find_split_lists(names) if self._whole_folder else []
        if self.data.labels is not None:
            return list(dict.fromkeys([*self.named_label_files, *lists]))
        return discovery.find_label_files(self.root, names, lists, self.data) + lists

    def _find(self, file: Path) -> Path:
        for place in (file, self.root / file, self.root.parent / file):
            if place.exists():
                return place.resolve()
        raise LabelError(f"data.labels: there is no file {file}, here or in {self.root}.")

    @cached_property
    def signature(self) -> str:
        """Changes with any file that the cache depends on."""
        files = [*discovery.files_in(self.label_files), *filter(None, [self.test_region])]
        masks = [(file.name, _stamp(file)) for file in files if discovery.is_mask(file)]
        files = [file for file in files if not discovery.is_mask(file)]
        files += [f.with_suffix(s) for f in files if f.suffix == ".shp" for s in (".dbf", ".prj")]
        # QGIS keeps recent edits of a GeoPackage in a file beside it.
        files += [f.with_suffix(".gpkg-wal") for f in files if f.suffix == ".gpkg"]
        contents = [digest(file.read_bytes().hex()) if file.is_file() else None for file in files]
        stamps = {folder: found for folder, found in self._stamps.items() if found}
        return digest(stamps, contents, [*self._described, *masks, *self._linked.values()])

    def stamp(self, image: Path) -> str:
        """Changes with any file that this image's pixels depend on."""
        text = str(image)
        if text in self._stamps:
            return digest([self._stamps[folder] for folder in self._trees[text]])
        folder, name = os.path.split(text)
        stamps = self._stamps[folder]
        if name.endswith((".json", ".xml", ".safe")):
            return digest(stamps, self._described)
        if ANY_BAND in name and folder not in self._band_files:
            self._band_files[folder] = by_pattern(stamps)
        files = self._band_files[folder][name] if ANY_BAND in name else [name]
        related = [
            other
            for file in files
            for other in (file, f"{file}.aux.xml", f"{file}.msk", *_sidecars_of(file))
        ]
        found = [stamps[file] for file in related + self._shared(folder) if file in stamps]
        return digest(found + self._linked.get(text, []))

    @cached_property
    def _trees(self) -> dict[str, list[str]]:
        """Each folder, with those under it."""
        trees: dict[str, list[str]] = {folder: [] for folder in self._names}
        for folder in self._names:
            for above in (Path(folder), *Path(folder).parents):
                trees.get(str(above), []).append(folder)
        return trees

    def _shared(self, folder: str) -> list[str]:
        """The metadata files that may speak for any image in a folder."""
        if folder not in self._sidecars:
            items = [name for name in self._stamps[folder] if name.endswith(".json")]
            self._sidecars[folder] = [
                *PRODUCT_XMLS,
                *(items if len(items) <= MAX_SHARED_ITEMS else []),
            ]
        return self._sidecars[folder]


def _sidecars_of(name: str) -> list[str]:
    stem = name.rpartition(".")[0] or name
    return [stem + suffix for suffix in SIDECARS]
