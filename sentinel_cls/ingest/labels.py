"""Chooses among class folders, tables and vector files."""

from sentinel_cls.errors import LabelError
from sentinel_cls.imagery.products import find_images
from sentinel_cls.ingest.folders import label_by_folder
from sentinel_cls.ingest.inputs import VECTOR_SUFFIXES, Inputs
from sentinel_cls.ingest.samples import Labelled
from sentinel_cls.ingest.tables import label_by_table


def collect(inputs: Inputs, chip_metres: tuple[float, float] | None = None) -> Labelled:
    """Every labelled chip. `chip_metres` fixes the ground size of those cut from scenes."""
    images, files = find_images(inputs.root), inputs.label_files
    vectors = [file for file in files if file.suffix.lower() in (*VECTOR_SUFFIXES, ".json")]
    if not files:
        return label_by_folder(inputs.root, images, inputs.data)
    if not vectors:
        return label_by_table(files, images, inputs.data)
    if vectors != files:
        raise LabelError("data.labels mixes tables and vector files. Use one kind at a time.")
    from sentinel_cls.ingest.cutting import label_by_vector  # GDAL's vector side is slow to load

    return label_by_vector(files, images, inputs.data, chip_metres)
