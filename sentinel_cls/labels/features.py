"""Points and polygons with their classes."""

from pathlib import Path

import shapely

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError
from sentinel_cls.geo.vectors import Features, read_layers
from sentinel_cls.labels import classes
from sentinel_cls.labels.dates import label_dates
from sentinel_cls.labels.samples import GroundLabel, Labelled, Skip, parse_split


def labelled_features(paths: list[Path], data: DataConfig) -> tuple[list[GroundLabel], Labelled]:
    files = [layer for path in paths for layer in read_layers(path)]
    names = [_class_names(file, data) for file in files]
    found = classes.resolve_classes(
        [{name for name in those if not classes.is_blank(name)} for those in names], data.positive
    )
    features, labelled = [], Labelled([], found.positive)
    for number, file in enumerate(files):
        splits, groups = (
            file.columns.get(classes.find_column(file.columns, [key]) or "")
            for key in ("split", "group")
        )
        places = [f"{file.path.name}, feature {n + 1}" for n in range(len(file.geometries))]
        dates = label_dates(file.columns, places)
        for index, (geometry, name) in enumerate(zip(file.geometries, names[number], strict=True)):
            where = f"{file.path.name}, feature {index + 1}"
            if classes.is_blank(name):
                labelled.skips.append(Skip(where, "its label is empty", False))
            elif geometry is None or geometry.is_empty or shapely.get_dimensions(geometry) == 1:
                labelled.skips.append(Skip(where, "it is neither a point nor a polygon", True))
            else:
                split = parse_split(splits[index], where) if splits else ""
                rest = name, found.label(name, number), split, groups[index] if groups else ""
                features += [
                    GroundLabel(where, part, *rest, dates[index])
                    for part in shapely.get_parts(geometry)
                ]
    if not features:
        raise LabelError(f"{files[0].path} has no labelled point or polygon. Fill in its labels.")
    return features, labelled


def _class_names(file: Features, data: DataConfig) -> list[str]:
    ignored = {"id", "fid", "objectid", "split", "group"}
    candidates = [name for name in file.columns if name.lower() not in ignored]
    # Measurements are no classes.
    worded = [name for name in candidates if not _measured(file.columns[name])]
    column = classes.label_column(list(file.columns), worded, data, file.path)
    return file.columns[column] if column else [file.path.stem] * len(file.geometries)


def _measured(cells: list[str]) -> bool:
    numbers = all(cell.lstrip("-").replace(".", "", 1).isdecimal() for cell in cells if cell)
    return numbers and (len(set(cells)) > 30 or any("." in cell for cell in cells))
