"""Which reader takes each kind of label file. A new format starts here."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, some
from sentinel_cls.geo.grid import WGS84
from sentinel_cls.geo.vectors import read_layers
from sentinel_cls.imagery.finding import find_images
from sentinel_cls.imagery.folders import PassedOver, passed_over_notes, walk
from sentinel_cls.labels import discovery
from sentinel_cls.labels.coordinates import find_header, table_features
from sentinel_cls.labels.features import labelled_features
from sentinel_cls.labels.file_names import ImageIndex
from sentinel_cls.labels.folders import label_by_folder
from sentinel_cls.labels.samples import GroundLabel, Labelled, split_in_name
from sentinel_cls.labels.scenes import Metres, open_scenes
from sentinel_cls.labels.split_lists import split_by_folders, split_by_lists
from sentinel_cls.labels.table_text import Sheet, read_sheets
from sentinel_cls.labels.tables import label_by_table, names_chips


def read_labels(
    root: Path, files: list[Path], data: DataConfig, chip_metres: Metres | None = None
) -> Labelled:
    """Every labelled chip under `root`. `chip_metres` fixes the size of those from scenes."""
    files = discovery.files_in(files)
    lists = [file for file in files if discovery.is_split_list(file)]
    files = [file for file in files if file not in lists]
    reader = _Reader(root, data, chip_metres, files)
    by_folder = None
    if files and data.labels is None:
        with suppress(LabelError):
            by_folder = label_by_folder(root, reader.images, data)
    if not files:
        try:
            labelled = label_by_folder(root, reader.images, data)
        except LabelError:
            if not (lists and data.labels):
                raise
            # With no class folders, the named lists are all the labels there are.
            labelled, lists = _Reader(root, data, chip_metres, lists).read(), []
    elif by_folder is None:
        labelled = reader.read()
    elif (labelled := reader.read_beside(by_folder)) is by_folder:
        lists += [file for file in files if file.suffix == ".txt" and split_in_name(file.stem)]
    if files:
        split_by_folders(labelled, root)
    if lists:
        split_by_lists(labelled, lists, reader.images)
    labelled.notes += passed_over_notes(reader.passed_over, data.exclude)
    return labelled


def read_ground_labels(files: list[Path], data: DataConfig) -> list[GroundLabel]:
    """The points and polygons of vector files, coordinate tables or masks. Needs no imagery."""
    files = discovery.files_in(files)
    masks, others = _masks_and_others(files)
    if masks:
        from sentinel_cls.labels.masks import masks_on_ground

        return masks_on_ground(masks, data) + (_beside_masks(others, data)[0] if others else [])
    features, labelled = _ground_labels(files, _sheets(files), data, lambda: None)
    if labelled.date_error:
        raise labelled.date_error
    return features


@dataclass
class _Reader:
    root: Path
    data: DataConfig
    chip_metres: Metres | None
    files: list[Path]
    passed_over: PassedOver = field(default_factory=dict)
    assumed_crs: str | None = None

    def __post_init__(self) -> None:
        labels = set(self.files)
        images = find_images(self.root, self.data.exclude, self.passed_over)
        self.images = [image for image in images if image not in labels]
        # Masks that are not the labels are no imagery either.
        masks = {
            i for i in self.images if i.parent.name.lower() == "masks" and i.parent != self.root
        }
        if self.files and 0 < len(masks) < len(self.images):
            self.passed_over["masks that data.labels does not name"] = sorted(map(str, masks))
            self.images = [image for image in self.images if image not in masks]
        for why, paths in list(self.passed_over.items()):  # masks look like previews
            paths[:] = [path for path in paths if Path(path) not in labels]
            if not paths and "data.exclude" not in why:
                del self.passed_over[why]
        if not self.images:
            raise LabelError(f"{self.root} holds only the masks. Point data.path at the imagery.")

    def read(self) -> Labelled:
        # GDAL and SciPy load slowly, so each reader that needs them is imported where it is used.
        if any(map(discovery.is_mask, self.files)):
            return self._read_masks()
        sheets = _sheets(self.files)
        of_chips = self._of_chips(sheets)
        if of_chips and len({sheet.path for sheet in of_chips}) == len(self.files):
            return label_by_table(sheets, self.images, self.data, self._passed_over_files())
        if of_chips:
            raise LabelError(
                f"data.labels mixes places with a table that has none, {of_chips[0].title}. "
                "Use one kind at a time."
            )
        from sentinel_cls.labels.placing import label_by_features

        features, labelled = _ground_labels(self.files, sheets, self.data, self._imagery_crs)
        if self.assumed_crs:
            text = "The table's coordinates are no degrees: taken to be in the imagery's CRS"
            labelled.note(f"{text}, {self.assumed_crs[:40]}. A column `epsg` names another")
        label_by_features(features, labelled, self.images, self.data, self.chip_metres)
        return labelled

    def read_beside(self, by_folder: Labelled) -> Labelled:
        """Label files that were merely found must agree with the class folders beside them."""
        names, usual = some(file.name for file in self.files), discovery.is_usual(self.files[0])
        try:
            if not usual and discovery.is_vector(self.files[0]):
                raise LabelError("It is not named in data.labels.")
            labelled = self.read()
        except LabelError as error:
            if usual:
                advice = "To use the class folders, set data.labels=[]."
                raise LabelError(f"{error} {advice}", error.stand_in) from error
            by_folder.note(f"The class folders give the labels, not {names}: {error}", True)
            return by_folder
        labels = {sample.path: sample.label for sample in by_folder.samples}
        other = [s.path.name for s in labelled.samples if labels.get(s.path, s.label) != s.label]
        if other and not labelled.scenes:
            raise LabelError(
                f"{names} and the class folders disagree on {len(other):,} chips: "
                f"{some(other, 3)}. Set data.labels=[] to use the folders, or "
                f"data.labels={self.files[0].name}."
            )
        return labelled

    def _read_masks(self) -> Labelled:
        from sentinel_cls.labels.masks import label_by_mask
        from sentinel_cls.labels.placing import add_features

        masks, others = _masks_and_others(self.files)
        labelled = label_by_mask(masks, self.images, self.data, self.chip_metres)
        if others and labelled.samples:
            features, read = _beside_masks(others, self.data)
            labelled.skips += read.skips
            add_features(labelled, features, self.data, self.chip_metres)
        return labelled

    def _of_chips(self, sheets: list[Sheet]) -> list[Sheet]:
        """The tables of files that hold no places. A table of chips may have coordinates too."""
        placed = [sheet for sheet in sheets if find_header(sheet) is not None]
        if placed and not self.data.file_column:
            index = ImageIndex(self.images)
            paths = {sheet.path for sheet in placed if not names_chips(sheet, index)}
            return [sheet for sheet in sheets if sheet.path not in paths]
        return sheets

    def _imagery_crs(self) -> str | None:
        scenes = open_scenes(self.images, self.data, Labelled([], ()))
        systems = {scene.grid.crs for scene in scenes} - {None}
        self.assumed_crs = systems.pop() if len(systems) == 1 and WGS84 not in systems else None
        return self.assumed_crs

    def _passed_over_files(self) -> list[Path]:
        places = [Path(path) for paths in self.passed_over.values() for path in paths]
        excluded = (
            Path(p) for why, paths in self.passed_over.items() if "exclude" in why for p in paths
        )
        folders = (listed for place in excluded if place.is_dir() for listed in walk(place))
        return places + [Path(folder, name) for folder, names in folders for name in names]


def _masks_and_others(files: list[Path]) -> tuple[list[Path], list[Path]]:
    return [*filter(discovery.is_mask, files)], [*filterfalse(discovery.is_mask, files)]


def _beside_masks(files: list[Path], data: DataConfig) -> tuple[list[GroundLabel], Labelled]:
    """These say yes and no, since data.positive names the masks' values."""
    data = data.model_copy(update={"positive": None})
    return _ground_labels(files, _sheets(files), data, lambda: None)


def _sheets(files: list[Path]) -> list[Sheet]:
    return [sheet for f in files if not discovery.is_vector(f) for sheet in read_sheets(f)]


def _ground_labels(
    files: list[Path], sheets: list[Sheet], data: DataConfig, crs: Callable[[], str | None]
) -> tuple[list[GroundLabel], Labelled]:
    layers = []
    for file in files:
        own = [sheet for sheet in sheets if sheet.path == file]
        placed = [sheet for sheet in own if find_header(sheet) is not None] or own
        layers += [table_features(sheet, crs) for sheet in placed] or read_layers(file)
    return labelled_features(layers, data)
