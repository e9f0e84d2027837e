"""The kinds of label file, and which reader takes each. A new format starts here."""

from pathlib import Path

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError
from sentinel_cls.imagery.finding import find_images
from sentinel_cls.imagery.folders import PassedOver, passed_over_notes, walk
from sentinel_cls.labels.folders import label_by_folder
from sentinel_cls.labels.samples import GroundLabel, Labelled
from sentinel_cls.labels.tables import label_by_table

TABLE_SUFFIXES = (".csv", ".tsv")
VECTOR_SUFFIXES = (".geojson", ".gpkg", ".shp", ".fgb")
MASK_SUFFIXES = (".tif", ".tiff", ".png", ".jp2", ".vrt", ".img", ".bmp", ".gif")


def files_in(places: list[Path]) -> list[Path]:
    """The files, with each folder replaced by the masks in it."""
    files = []
    for place in places:
        inside = (
            [Path(f, name) for f, names in walk(place) for name in names] if place.is_dir() else []
        )
        files += [f for f in inside if f.suffix.lower() in MASK_SUFFIXES] or [place]
    return files


def read_labels(
    root: Path, files: list[Path], data: DataConfig, chip_metres: tuple[float, float] | None = None
) -> Labelled:
    """Every labelled chip under `root`. `chip_metres` fixes the size of those from scenes."""
    passed_over: PassedOver = {}
    files = files_in(files)
    images = find_images(root, data.exclude, passed_over)
    labelled = _read(root, files, images, data, chip_metres)
    labelled.notes += passed_over_notes(passed_over, data.exclude)
    return labelled


def _read(
    root: Path,
    files: list[Path],
    images: list[Path],
    data: DataConfig,
    chip_metres: tuple[float, float] | None,
) -> Labelled:
    vectors = [file for file in files if file.suffix.lower() in (*VECTOR_SUFFIXES, ".json")]
    if not files:
        return label_by_folder(root, images, data)
    if all(file.suffix.lower() in MASK_SUFFIXES for file in files):
        from sentinel_cls.labels.masks import label_by_mask

        masks = set(files)
        return label_by_mask(files, [i for i in images if i not in masks], data, chip_metres)
    if not vectors:
        return label_by_table(files, images, data)
    if vectors != files:
        raise LabelError("data.labels mixes tables and vector files. Use one kind at a time.")
    from sentinel_cls.labels.features import labelled_features
    from sentinel_cls.labels.placing import label_by_features

    features, labelled = labelled_features(files, data)
    label_by_features(features, labelled, images, data, chip_metres)
    return labelled


def read_ground_labels(files: list[Path], data: DataConfig) -> list[GroundLabel]:
    """The labelled points and polygons of vector files or coordinate tables. Needs no imagery."""
    from sentinel_cls.labels.features import labelled_features
    from sentinel_cls.labels.masks import masks_on_ground

    files = files_in(files)
    if all(file.suffix.lower() in MASK_SUFFIXES for file in files):
        return masks_on_ground(files, data)
    return labelled_features(files, data)[0]
