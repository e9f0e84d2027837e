"""Labels from folder names: <class>/, <split>/<class>/ or <class>/<split>/."""

from pathlib import Path

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, some
from sentinel_cls.labels.classes import resolve_classes
from sentinel_cls.labels.samples import Labelled, Sample, Skip, split_folder, split_word


def label_by_folder(root: Path, images: list[Path], data: DataConfig) -> Labelled:
    depth = len(root.parts)
    folders = {image: image.parts[depth:-1] for image in images}
    # An archive often wraps the class folders in others.
    while (
        len({parts[:1] for parts in folders.values()}) == 1 and min(map(len, folders.values())) > 1
    ):
        folders = {image: parts[1:] for image, parts in folders.items()}
    places = {parts: _class_and_split(parts) for parts in set(folders.values())}
    names = {name for name, _ in places.values() if name}
    if not names:
        raise LabelError(
            f"{root} has no labels. Sort the chips into one folder per class, or name a label "
            "table, a vector file or masks in data.labels."
        )
    if len(names) == 1:
        raise LabelError(
            f"{root} has only one class, {some(names)}. Add a folder with chips of another class."
        )
    classes = resolve_classes([names], data.positive)
    labelled = Labelled([], classes.positive, notes=classes.notes)
    for image, parts in folders.items():
        name, split = places[parts]
        if name:
            labelled.samples.append(Sample(image, name, classes.label(name), split))
        else:
            labelled.skips.append(Skip(str(image), "it is in no class folder", False))
    return labelled


def _class_and_split(parts: tuple[str, ...]) -> tuple[str, str]:
    names = [part for part in parts[:2] if not split_word(part)]
    return (names[0] if names else ""), split_folder(parts[:2])
