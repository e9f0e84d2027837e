"""What `sentinel_cls.load` returns: one interface for every kind of model."""

import html
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sentinel_cls.bands import parse_bands
from sentinel_cls.config.loading import PathLike, load_config
from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import ImageryError, counted
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.arrays import NamedArray, is_xarray, save_scene
from sentinel_cls.imagery.finding import find_images
from sentinel_cls.imagery.folders import PassedOver, passed_over_notes
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.inference.backends import Predictor
from sentinel_cls.inference.drift import size_drift
from sentinel_cls.inference.maps import SceneMap, map_scene
from sentinel_cls.runtime.files import atomic
from sentinel_cls.runtime.processes import cores_per_process, map_ahead

if TYPE_CHECKING:
    import pandas
    import xarray

_ROWS_SHOWN = 10


@dataclass(frozen=True)
class Prediction:
    """The answer for one chip file."""

    path: Path
    probability: float
    label: int


class Predictions(list[Prediction]):
    """A list that also turns into a table."""

    def to_dataframe(self) -> "pandas.DataFrame":
        """The columns are path, probability and label."""
        import pandas

        rows = [(str(one.path), one.probability, one.label) for one in self]
        return pandas.DataFrame(rows, columns=["path", "probability", "label"])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{html.escape(str(one.path))}<td>{one.probability:.3f}<td>{one.label}"
            for one in self[:_ROWS_SHOWN]
        )
        positives = sum(one.label for one in self)
        rest = f". The first {_ROWS_SHOWN} are shown" if len(self) > _ROWS_SHOWN else ""
        return (
            f"<table><tr><th>path<th>probability<th>label{rows}</table>"
            f"<p>{counted(len(self), 'chip')}, {positives:,} positive{rest}</p>"
        )


class Classifier(Predictor):
    """A trained or exported model. `bands` are those it needs, and `threshold` may be set."""

    def __repr__(self) -> str:
        return f"<Classifier for {self.spec.task}: {self.spec.variant}, {' '.join(self.bands)}>"

    def predict(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        bands: Sequence[str] | None = None,
        scale: float | None = None,
        offset: float | None = None,
        nodata: Sequence[float] | float | None = None,
    ) -> Predictions:
        """One result for each chip file; a folder stands for the chips in it.

        Files are read as the training files were, unless they say otherwise themselves, or
        `bands`, `scale`, `offset` or `nodata` do. Raises at the first file that cannot be read.
        """
        given = {"bands": bands, "scale": scale, "offset": offset, "nodata": nodata}
        data = load_config(settings={f"data.{name}": value for name, value in given.items()}).data
        results = Predictions()
        for result in self.predict_each(expand(paths), data):
            if isinstance(result, ImageryError):
                raise result
            results.append(result)
        return results

    def predict_each(
        self, images: Iterable[Path], data: DataConfig
    ) -> Iterator[Prediction | ImageryError]:
        """A stream of results in bounded memory, with an error in place of each bad file."""
        options = self.read_options(data)
        threads = cores_per_process() if max(self.spec.source_size) > 128 else 1
        with ThreadPoolExecutor(min(threads, 8)) as pool:
            loaded = map_ahead(
                pool, lambda path: self._load(path, options), images, 2 * self.batch_size
            )
            while batch := list(islice(loaded, self.batch_size)):
                chips = [chip for _, chip, _ in batch if isinstance(chip, np.ndarray)]
                scores = iter(self.score(np.stack(chips)).tolist() if chips else [])
                for path, chip, notes in batch:
                    self.notes.log(path, notes)
                    if isinstance(chip, ImageryError):
                        yield chip
                    else:
                        probability = next(scores)
                        yield Prediction(path, probability, int(probability >= self.threshold))

    def predict_array(self, reflectance: Any, bands: Sequence[str] | None = None) -> np.ndarray:
        """Probabilities (N,) for reflectance (N, C, H, W), with NaN where there is no data.

        `bands` names the C layers. Unset, they must be the model's own: see `.bands`.
        An xarray goes by the names of its bands and dimensions, in any order. Its N chips are
        the steps of its other dimensions, such as time.
        """
        given = parse_bands(bands, "bands") if bands is not None else None
        if is_xarray(reflectance):
            reflectance, given = self._own_bands(NamedArray(reflectance, given)), None
        array, names = np.asanyarray(reflectance), given or self.bands
        if array.ndim != 4 or array.shape[1] != len(names):
            raise ImageryError(
                f"The array has the shape {array.shape}, and must be (chips, {len(names)}, height, "
                f"width) for the bands {' '.join(names)}. Name its layers in `bands`."
            )
        self._require(names)
        self.notes.log("The array", size_drift(array.shape[2:], None, self.spec))
        order = slice(None) if names == self.bands else [names.index(band) for band in self.bands]
        size, scores = self.spec.chip_size, [np.empty(0)]
        for start in range(0, len(array), self.batch_size):
            part = array[start : start + self.batch_size, order].astype(np.float32, copy=False)
            chips = np.ma.filled(part, np.nan)
            if np.isinf(chips).any():
                chips = np.where(np.isinf(chips), np.float32("nan"), chips)
            if chips.shape[2:] != (size, size):
                chips = np.stack([pixels.resize(chip, size, size) for chip in chips])
            scores.append(self.score(chips, check=start == 0))
        return np.concatenate(scores)

    def predict_scene(
        self,
        path: "PathLike | xarray.DataArray | xarray.Dataset",
        out: PathLike = "map.tif",
        stride: int | None = None,
        **settings: Any,
    ) -> SceneMap:
        """Map a scene to a GeoTIFF of probabilities, with detections and a picture beside it.

        `settings` are those of `predict` (threshold, max_cloud, area, merge, vector), and `bands`,
        `scale`, `offset` and `nodata`. `overwrite=True` replaces files that were edited since.
        An xarray needs a CRS. It is saved beside the map as .NAME.scene.tif, for `review`.
        """
        overwrite = settings.pop("overwrite", False)
        reading = ("bands", "scale", "offset", "nodata")
        named = {f"{'data' if k in reading else 'predict'}.{k}": v for k, v in settings.items()}
        config = load_config(settings=named | {"predict.stride": stride})
        out = Path(out).expanduser()
        if isinstance(path, str | os.PathLike):
            return map_scene(self, Path(path).expanduser(), out, config, overwrite)
        if not is_xarray(path):
            raise ImageryError(
                f"A scene is a path, or an xarray with a CRS, and this is a {type(path).__name__}. "
                "For chips in an array, use predict_array."
            )
        scene = out.with_name(f".{out.stem}.scene.tif")
        with atomic(scene) as draft:
            save_scene(path, draft, config.data.bands)
        return map_scene(self, scene, out, config, overwrite)

    def _own_bands(self, array: NamedArray) -> np.ndarray:
        """The model's bands, as (chips, bands, height, width)."""
        if array.bands is None and len(array.layers) != len(self.bands):
            raise ImageryError(
                f"The xarray has {counted(len(array.layers), 'layer')} with no band names, and the "
                f"model takes {' '.join(self.bands)}. Name its layers in `bands`."
            )
        names = array.bands or self.bands
        self._require(names)
        return np.stack([array.reflectance(names.index(band)) for band in self.bands], axis=1)

    def _require(self, names: Sequence[str]) -> None:
        if missing := [band for band in self.bands if band not in names]:
            raise ImageryError(f"The array lacks {' '.join(missing)}, which the model needs.")

    def _load(
        self, path: Path, options: ReadOptions
    ) -> tuple[Path, np.ndarray | ImageryError, list[Note]]:
        from sentinel_cls.imagery.scene import Scene

        try:
            with Scene(path, options) as scene:
                grid = scene.grid
                (chip,) = scene.read_chips(self.bands, self.spec.chip_size, [grid.whole])
        except ImageryError as error:
            return path, error, []
        if np.isnan(chip).all():
            return path, ImageryError(f"{path}: it is empty: every pixel is nodata."), []
        shape = grid.height, grid.width
        metres = np.multiply(shape, grid.pixel_metres()) if grid.georeferenced else None
        return path, chip, scene.notes + size_drift(shape, metres, self.spec)


def expand(
    paths: PathLike | Iterable[PathLike], exclude: Sequence[str] | None = None
) -> list[Path]:
    """The images that files and folders stand for. `exclude` is data.exclude."""
    if is_xarray(paths) or (isinstance(paths, np.ndarray) and paths.ndim > 1):
        raise ImageryError("`predict` takes files. For an array, use predict_array.")
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    passed_over: PassedOver = {}
    roots = (Path(path).expanduser() for path in listed)
    images = [image for root in roots for image in find_images(root, exclude, passed_over)]
    for note in passed_over_notes(passed_over):
        note.log()
    return images
