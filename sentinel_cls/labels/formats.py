"""The kinds of label file, and which reader takes each. A new format starts here."""

from pathlib import Path

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError
from sentinel_cls.imagery.products import find_images
from sentinel_cls.labels.folders import label_by_folder
from sentinel_cls.labels.samples import GroundLabel, Labelled
from sentinel_cls.labels.tables import label_by_table

TABLE_SUFFIXES = (".csv", ".tsv")
VECTOR_SUFFIXES = (".geojson", ".gpkg", ".shp", ".fgb")


def read_labels(
    root: Path, files: list[Path], data: DataConfig, chip_metres: tuple[float, float] | None = None
) -> Labelled:
    """Every labelled chip under `root`. `chip_metres` fixes the size of those from scenes."""
    images = find_images(root)
    vectors = [file for file in files if file.suffix.lower() in (*VECTOR_SUFFIXES, ".json")]
    if not files:
        return label_by_folder(root, images, data)
    if not vectors:
        return label_by_table(files, images, data)
    if vectors != files:
        raise LabelError("data.labels mixes tables and vector files. Use one kind at a time.")
    from sentinel_cls.labels.chipping import label_by_vector  # GDAL's vector side is slow to load

    return label_by_vector(files, images, data, chip_metres)


def read_ground_labels(files: list[Path], data: DataConfig) -> list[GroundLabel]:
    """The labelled points and polygons of vector files or coordinate tables. Needs no imagery."""
    from sentinel_cls.labels.chipping import labelled_features

    return labelled_features(files, data)[0]
