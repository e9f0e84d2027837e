"""What is understood of an image or a labelled folder, and on what evidence."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinel_cls.config.loading import with_settings
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.inputs import Inputs, resolve_data
from sentinel_cls.errors import ConfigError, ImageryError, LabelError
from sentinel_cls.geo.grid import Window
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.finding import find_images
from sentinel_cls.imagery.notes import Note, tally
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.imagery.scene import Scene, cloud_share
from sentinel_cls.labels.formats import read_labels
from sentinel_cls.labels.samples import Labelled, Sample
from sentinel_cls.reporting.charts import save_sheet
from sentinel_cls.runtime.files import output_folder
from sentinel_cls.workspace.workspace import Workspace

_PER_CLASS, _MOST_CLASSES, _LARGEST_LOOK = 8, 12, 2048


@dataclass(frozen=True)
class ImageFacts:
    """What one image holds."""

    path: Path
    height: int
    width: int
    crs: str | None
    pixel_metres: tuple[float, float] | None
    bands: tuple[str, ...]
    medians: dict[str, float | None]  # of reflectance; in a large scene, of its middle
    nodata_share: float
    cloud_share: float | None


@dataclass(frozen=True)
class Inspection:
    """`first` describes the first image that opens, and `picture` shows sample chips."""

    images: int
    first: ImageFacts | None
    notes: list[Note]
    classes: dict[str, int]
    positive: tuple[str, ...]
    left_out: list[str]
    picture: Path | None


def run_inspect(config: Config) -> Inspection:
    data = resolve_data(config)
    if not data.path or not data.path.exists():
        raise ConfigError(f"There is no file or folder {data.path}. Check the path.")
    images, options = find_images(data.path), ReadOptions.of(data)
    lone = (
        len(images) == 1
        and not data.labels
        and (images[0] == data.path or not Inputs(data, None).label_files)
    )
    labelled = Labelled([], ()) if lone else _labels(config)
    by_class: dict[str, list[Sample]] = {}
    for sample in labelled.samples or [Sample(image, "", 0) for image in images]:
        by_class.setdefault(sample.class_name, []).append(sample)
    shown = [
        those[index]
        for those in list(by_class.values())[:_MOST_CLASSES]
        for index in np.unique(np.linspace(0, len(those) - 1, _PER_CLASS).astype(int))
    ]
    first, readings, pictures, captions, errors = None, [], [], [], []
    for sample in shown:
        try:
            with Scene(sample.path, options) as scene:
                first = first or _facts(scene)
                readings.append((sample.path.name, scene.notes))
                if not lone:
                    pictures.append(
                        pixels.colour(scene.read(sample.window or _middle(scene)), scene.bands)
                    )
                    captions.append(f"{sample.class_name}\n{sample.path.name}")
        except ImageryError as error:
            errors.append(error)
    if first is None:
        raise errors[0]
    picture = (
        output_folder(Workspace(config.workdir).caches.folder) / "inspect.png" if pictures else None
    )
    if picture:
        save_sheet(picture, pictures, captions)
    return Inspection(
        len(images),
        first,
        labelled.notes + (list(readings[0][1]) if lone else tally(readings)),
        dict(Counter(sample.class_name for sample in labelled.samples).most_common()),
        labelled.positive,
        [f"{skip.name}: {skip.reason}" for skip in labelled.skips]
        + list(dict.fromkeys(map(str, errors))),
        picture,
    )


def _labels(config: Config) -> Labelled:
    """The labels as far as they can be read. What ingest would ask becomes a warning."""
    try:
        inputs = Inputs(resolve_data(config), config.split.test_region)
        return read_labels(inputs.root, inputs.label_files, inputs.data)
    except LabelError as error:
        question = Note(str(error), True)
        # Any answer will do to count the classes.
        labelled = (
            _labels(with_settings(config, error.stand_in)) if error.stand_in else Labelled([], ())
        )
        labelled.notes.append(question)
        labelled.positive = () if "data.positive" in error.stand_in else labelled.positive
        return labelled


def _middle(scene: Scene) -> Window:
    height, width = min(scene.grid.height, _LARGEST_LOOK), min(scene.grid.width, _LARGEST_LOOK)
    return Window((scene.grid.height - height) // 2, (scene.grid.width - width) // 2, height, width)


def _facts(scene: Scene) -> ImageFacts:
    grid, window = scene.grid, _middle(scene)
    values = scene.read(window)
    valid = [band[~np.isnan(band)] for band in values]
    return ImageFacts(
        scene.path,
        grid.height,
        grid.width,
        grid.crs,
        grid.pixel_metres() if grid.georeferenced else None,
        scene.bands,
        {
            b: round(float(np.median(v)), 4) if v.size else None
            for b, v in zip(scene.bands, valid, strict=True)
        },
        float(np.isnan(values).mean()),
        cloud_share(scene.clouds(window)),
    )
