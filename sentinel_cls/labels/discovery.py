"""Which files hold labels, and of which kind. Opens no image."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, some
from sentinel_cls.geo import vectors
from sentinel_cls.imagery.folders import walk
from sentinel_cls.labels.classes import class_key
from sentinel_cls.labels.columns import wanted
from sentinel_cls.labels.file_names import pair_by_name
from sentinel_cls.labels.samples import split_in_name
from sentinel_cls.labels.table_text import WORKBOOK_SUFFIXES
from sentinel_cls.runtime.files import read_text

Listing = dict[str, list[str]]  # the names of the files in each folder

MASK_SUFFIXES = (".tif", ".tiff", ".png", ".jp2", ".vrt", ".img", ".bmp", ".gif")
MASK_FOLDER = re.compile(r"(\w+[_-])?(masks?|labels?|gt|ground.?truth|annotations?)", re.IGNORECASE)
_USUAL_VECTORS, _USUAL_TABLES = (".geojson", ".gpkg", ".shp", ".fgb"), (".csv", ".tsv")
# These lie among data for many reasons, so they count only where there is none of the above.
_OTHERS = (".kml", ".kmz", ".zip", *WORKBOOK_SUFFIXES, *vectors.PARQUET_SUFFIXES)
_OUTLINE = re.compile(r"aoi|roi|area|bound|extent|footprint|outline|region|grid|tiles")
# Tables that we write, and that must never be taken for labels unasked.
_OWN_HEADERS = (b"path,probability,label", b"path,window,")


def is_mask(file: Path) -> bool:
    return file.suffix.lower() in MASK_SUFFIXES


def is_vector(file: Path) -> bool:
    if file.suffix.lower() in vectors.PARQUET_SUFFIXES:
        return bool(vectors.geoparquet_metadata(file))
    return file.suffix.lower() in (*vectors.VECTOR_SUFFIXES, ".json", ".zip")


def is_usual(file: Path) -> bool:
    """Whether a file that lies among the data is surely meant as its labels."""
    return (
        file.suffix.lower() in _USUAL_VECTORS + _USUAL_TABLES or file.name.lower() == "labels.txt"
    )


def is_split_list(file: Path) -> bool:
    """Whether it is called after a split, and has just a name on each line."""
    if not _called_after_split(file.name):
        return False
    lines = read_text(file).splitlines()[:50]
    return not any(re.search(r"[,;\t|]\s*\S|\.\w+ +\S+$", line.strip()) for line in lines)


def _called_after_split(name: str) -> bool:
    # With a digit, it is one of several folds, or belongs to a chip.
    is_text = name.lower().endswith((".txt", *_USUAL_TABLES))
    return is_text and bool(split_in_name(name)) and not re.search(r"\d\D{0,7}$", name)


def is_detections(path: Path) -> bool:
    """Whether a vector file holds a model's detections, which must never pass for labels."""
    start = _start(path)
    return b"mean_probability" in start or b'"name": "detections"' in start


def is_review(path: Path) -> bool:
    start = _start(path) if path.is_file() else b""
    return b"probability" in start and b"reason" in start


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**17)


def files_in(places: list[Path]) -> list[Path]:
    """The files, with each folder replaced by the vector files in it, or masks, or tables."""
    files = []
    for place in places:
        if not place.is_dir():
            files.append(place)
            continue
        inside = [Path(folder, name) for folder, names in walk(place) for name in names]
        kinds = (*_USUAL_VECTORS, ".kml", ".kmz"), MASK_SUFFIXES, _USUAL_TABLES
        found = ([file for file in inside if file.suffix.lower() in kind] for kind in kinds)
        if not (those := next(filter(None, found), None)):
            raise LabelError(f"data.labels: {place} holds no mask, vector file or table.")
        # Masks may lie beside their images.
        called = [f for f in those if re.search("mask|label", str(f.relative_to(place)).lower())]
        files += called if is_mask(those[0]) and called else those
    return files


def find_split_lists(listing: Listing) -> list[Path]:
    named = (Path(f, n) for f, names in listing.items() for n in names if _called_after_split(n))
    return [file for file in named if is_split_list(file)]


def find_label_files(
    root: Path, listing: Listing, lists: list[Path], data: DataConfig
) -> list[Path]:
    """The labels among a data set's files. None means class folders."""
    suffixes = (*_USUAL_VECTORS, *_USUAL_TABLES, *_OTHERS, ".txt")
    files = [
        file
        for folder, names in listing.items()
        for name in names
        if name.lower().endswith(suffixes) and _may_be_labels(file := Path(folder, name))
        if file not in lists
    ]
    usual = [
        f for f in files if is_usual(f) and (root.is_dir() or f.suffix.lower() in _USUAL_VECTORS)
    ]
    files = usual or files
    if len(files) < 2:
        return files or _mask_folders(root, listing)
    splits = [split_in_name(file.stem) for file in files]
    one_for_each_split = all(splits) and len(set(splits)) == len(files)
    classes = [file for file in files if not _OUTLINE.search(file.stem.lower())]
    one_for_each_class = len(classes) == len(files) == len({file.stem for file in files}) and (
        wanted(data) & {class_key(file.stem) for file in files}
    )
    if one_for_each_split or (one_for_each_class and len({file.suffix for file in files}) == 1):
        return files
    if not usual and len(listing) > 2:  # stray files beside class folders
        return []
    raise LabelError(
        f"There are several label files: {some(files)}. Name yours in data.labels, or "
        "set data.labels=[] to use class folders."
    )


def _may_be_labels(file: Path) -> bool:
    if file.suffix.lower() == ".txt":
        return is_usual(file) or _called_after_split(file.name)
    if file.suffix.lower() == ".zip":
        with suppress(zipfile.BadZipFile, OSError):
            return any(
                name.lower().endswith(_USUAL_VECTORS) for name in vectors.zipped_vectors(file)
            )
        return False
    return not _start(file).startswith(_OWN_HEADERS) and not is_detections(file)


def _mask_folders(root: Path, listing: Listing) -> list[Path]:
    """Folders called masks or the like, whose files are named after images elsewhere."""
    folders = [f for f in listing if MASK_FOLDER.fullmatch(Path(f).name) and Path(f) != root]
    if not folders:
        return []
    rasters = [
        Path(f, name) for f, names in listing.items() for name in names if is_mask(Path(name))
    ]
    masks = [file for file in rasters if str(file.parent) in folders]
    images = [Path(f, name) for f, names in listing.items() if f not in folders for name in names]
    images = [file for file in images if is_mask(file) or file.suffix.lower() in (".jpg", ".npy")]
    classes = any(re.match(r"(no[nt]?|with(out)?)[_-]", Path(f).name.lower()) for f in listing)
    paired = not classes and len(pair_by_name(images, masks)) > len(masks) / 2
    return [Path(folder) for folder in folders if listing[folder]] if paired else []
