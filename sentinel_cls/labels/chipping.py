"""Labels from points and polygons: which windows of which scenes become chips."""

from pathlib import Path

import numpy as np
import shapely

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import ImageryError, LabelError
from sentinel_cls.geo.grid import Grid, Window, pixels_across
from sentinel_cls.geo.vectors import Features, in_pixels, read_features
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.labels import classes
from sentinel_cls.labels.dates import label_dates
from sentinel_cls.labels.samples import (
    GroundLabel,
    Labelled,
    Sample,
    SceneLabels,
    Skip,
    parse_split,
)

Metres = tuple[float, float]


def label_by_vector(
    files: list[Path], scenes: list[Path], data: DataConfig, chip_metres: Metres | None
) -> Labelled:
    features, labelled = labelled_features(files, data)
    if data.unlabelled is None and all(feature.label for feature in features):
        raise LabelError(
            f"Every feature in {files[0].name} is positive. If all other ground is negative, set "
            "data.unlabelled=negative. If not, add features of another class.",
            {"data.unlabelled": "negative"},
        )
    meaning = "counts as negative" if data.unlabelled == "negative" else "is left out"
    labelled.notes.append(Note(f"Ground without a label {meaning} (data.unlabelled)"))

    grids = _grids(scenes, data, labelled)
    labelled.size = size = data.size or _default_size(list(grids.values()))
    geometries = np.array([feature.geometry for feature in features])
    seen, used = np.zeros((2, len(features)), bool)
    for scene, grid in grids.items():
        pixel = grid.pixel_metres()
        chip_metres = chip_metres or (size * pixel[0], size * pixel[1])
        height, width = (pixels_across(chip_metres[i], pixel[i], size) for i in (0, 1))
        if height > grid.height or width > grid.width:
            reason = f"it is smaller than a chip of {width} x {height} px; lower data.size"
            labelled.skips.append(Skip(str(scene), reason, True))
            continue
        shapes = in_pixels(geometries, grid)
        here = shapely.intersects(shapes, shapely.box(0, 0, grid.width, grid.height))
        seen |= here
        yes = np.array([feature.label for feature in features], bool)
        assert grid.transform
        place = scene, grid.height, grid.width, grid.crs, tuple(grid.transform[:6])
        objects = shapes[here & yes], shapes[here & ~yes]
        labelled.scenes.append(SceneLabels(*place, *objects, data.unlabelled == "negative"))
        chipper = _Chipper(scene, grid, (height, width), features, shapes, labelled)
        used[chipper.run(data)] = True
    if grids and not seen.any():
        raise LabelError(
            f"No feature of {files[0].name} lies on the imagery. Check that the two belong "
            "together, that the CRS is right, and that longitude comes before latitude."
        )
    for index in np.flatnonzero(~used):
        unused = "it gives no chip of its own; lower data.min_cover or data.size"
        reason = unused if seen[index] else "it lies outside the imagery"
        labelled.skips.append(Skip(features[index].name, reason, False))
    return labelled


def labelled_features(paths: list[Path], data: DataConfig) -> tuple[list[GroundLabel], Labelled]:
    files = [read_features(path) for path in paths]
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


def _grids(scenes: list[Path], data: DataConfig, labelled: Labelled) -> dict[Path, Grid]:
    grids = {}
    for path in scenes:
        try:
            with Scene(path, ReadOptions.of(data)) as scene:
                if not scene.grid.georeferenced:
                    raise ImageryError("it has no CRS, so points and polygons cannot be placed")
                grids[path] = scene.grid
        except ImageryError as error:
            labelled.skips.append(Skip.unreadable(path, error))
    return grids


def _default_size(grids: list[Grid]) -> int:
    """64 px, or less where that would leave too few chips to split."""
    largest = max((grid.height * grid.width for grid in grids), default=0)
    return next((size for size in (64, 32, 16) if largest >= 400 * size**2), 8)


class _Chipper:
    """Chips one scene. `shapes` are the features' geometries in its pixels."""

    def __init__(
        self,
        scene: Path,
        grid: Grid,
        chip: tuple[int, int],
        features: list[GroundLabel],
        shapes: np.ndarray,
        labelled: Labelled,
    ) -> None:
        self.scene, self.grid, self.chip = scene, grid, chip
        self.features, self.shapes, self.labelled = features, shapes, labelled

    def run(self, data: DataConfig) -> list[int]:
        """Add the scene's samples, and return the features that gave any."""
        left, top, right, bottom = shapely.bounds(self.shapes).T
        small = (bottom - top <= self.chip[0] + 0.01) & (right - left <= self.chip[1] + 0.01)
        # A chip centred on a label overrules the grid's chip in the same place.
        chips = self._on_grid(small, data) | self._centred(np.flatnonzero(small))
        for window, owners in sorted(chips.items()):
            labels = [self.features[owner] for owner in owners]
            if len({feature.label for feature in labels}) > 1:
                names = ", ".join(f"{feature.name}: {feature.class_name}" for feature in labels)
                where = f"{self.scene} at row {window.row}, column {window.column}"
                self.labelled.skips.append(Skip(where, f"its labels conflict ({names})", True))
            elif labels:
                self.labelled.samples.append(Sample(self.scene, *labels[0][2:6], window))
            else:
                self.labelled.samples.append(
                    Sample(self.scene, classes.UNLABELLED, 0, window=window)
                )
        return [owner for owners in chips.values() for owner in owners]

    def _centred(self, small: np.ndarray) -> dict[Window, list[int]]:
        (height, width), chips = self.chip, dict[Window, list[int]]()
        for index in small:
            left, top, right, bottom = self.shapes[index].bounds
            x, y = (left + right) / 2, (top + bottom) / 2
            if 0 <= x < self.grid.width and 0 <= y < self.grid.height:
                row = min(max(0, round(y - height / 2)), self.grid.height - height)
                column = min(max(0, round(x - width / 2)), self.grid.width - width)
                chips.setdefault(Window(row, column, height, width), []).append(index)
        return chips

    def _on_grid(self, small: np.ndarray, data: DataConfig) -> dict[Window, list[int]]:
        height, width = self.chip
        rows, columns = np.mgrid[
            : self.grid.height - height + 1 : height, : self.grid.width - width + 1 : width
        ].reshape(2, -1)
        # A hair smaller, so that a polygon drawn along a chip's edge does not touch the next.
        cells = shapely.box(
            columns + 0.05, rows + 0.05, columns + width - 0.05, rows + height - 0.05
        )
        touching: dict[int, list[int]] = {}
        for feature, cell in shapely.STRtree(cells).query(self.shapes, "intersects").T.tolist():
            # A single chip added for training must not change what the grid's chips are.
            if not (small[feature] and self.features[feature].split):
                touching.setdefault(cell, []).append(feature)
        background = data.unlabelled == "negative"
        chips, mixed = {}, 0
        for cell in range(len(cells)) if background else touching:
            near = touching.get(cell, [])
            yes, no = ([i for i in near if self.features[i].label == label] for label in (1, 0))
            (yes_cover, yes_owners), (no_cover, no_owners) = (
                self._cover(cells[cell], [i for i in those if not small[i]]) for those in (yes, no)
            )
            window = Window(int(rows[cell]), int(columns[cell]), height, width)
            if yes_cover + no_cover > 1.2:
                chips[window] = yes_owners + no_owners
            elif yes_cover >= data.min_cover - 1e-6:
                chips[window] = yes_owners
            elif not yes and no_cover >= data.min_cover - 1e-6:
                chips[window] = no_owners
            elif not yes and background:
                chips[window] = []
            else:
                mixed += yes_cover > 0
        if mixed:
            text = f"{self.scene.name}: {mixed} chips on the edge of positive polygons are left out"
            self.labelled.notes.append(Note(f"{text} (data.min_cover)"))
        return chips

    def _cover(self, cell: shapely.Geometry, polygons: list[int]) -> tuple[float, list[int]]:
        """The share of the cell that the polygons cover, and the polygons by their part in it."""
        if not polygons:
            return 0.0, []
        parts = shapely.intersection(self.shapes[polygons], cell)
        ranked = [polygons[i] for i in np.argsort(-shapely.area(parts))]
        return shapely.union_all(parts).area / cell.area, ranked
