"""The predict command: many inputs -> a table of chips, or a map of each scene."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sentinel_cls import console
from sentinel_cls.config import Config
from sentinel_cls.errors import ConfigError, ImageryError, SentinelError
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.ingest.inputs import DEMO_SCENE
from sentinel_cls.predict.classifier import Classifier, Prediction, expand
from sentinel_cls.predict.maps import MAP_SUFFIXES, SceneMap, map_scene
from sentinel_cls.settings import with_settings
from sentinel_cls.storage import digest, output_folder, write_csv

CSV_HEADER = ("path", "probability", "label")


@dataclass
class PredictResult:
    out: Path | None = None
    chips: int = 0
    positives: int = 0
    predictions: list[Prediction] = field(default_factory=list)  # only where no file is written
    maps: list[SceneMap] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def fail(self, error: SentinelError) -> None:
        console.complain(str(error))
        self.failed.append(str(error))


def run_predict(
    model: Classifier, inputs: list[Path], out: Path | None, config: Config
) -> PredictResult:
    """`out` decides: a .csv is a table; a .tif or a folder is maps. Without it, the input does."""
    images = expand(inputs or [DEMO_SCENE])
    suffix = out.suffix.lower() if out else None
    if suffix == ".csv" or (out is None and inputs and not _is_scene(images[0], model, config)):
        return _table(model, images, out, config)
    if out and suffix in (".geojson", ".gpkg"):
        config = with_settings(config, {"predict.vector": out.suffix.lower()[1:]})
        out = out.with_suffix(".tif")
    elif out and suffix and suffix not in MAP_SUFFIXES and not out.is_dir():
        raise ConfigError(
            f"--out {out}: use .csv for a table, .tif for a map, or a folder for maps."
        )
    return _maps(model, images, out or output_folder(config.workdir / "maps"), config)


def _is_scene(path: Path, model: Classifier, config: Config) -> bool:
    with suppress(ImageryError), Scene(path, model.read_options(config.data)) as scene:
        height, width = model.spec.source_size
        return (
            scene.grid.georeferenced and scene.grid.height * scene.grid.width > 4 * height * width
        )
    return False


def _table(
    model: Classifier, images: list[Path], out: Path | None, config: Config
) -> PredictResult:
    result = PredictResult(out)
    if config.predict.threshold is not None:
        model.threshold = config.predict.threshold

    def predictions() -> Iterator[Prediction]:
        with console.progress("Predicting", len(images)) as advance:
            for one in model.predict_each(images, config.data):
                advance(1)
                if isinstance(one, ImageryError):
                    result.fail(one)
                else:
                    result.chips += 1
                    result.positives += one.label
                    yield one

    if out:
        write_csv(out, CSV_HEADER, ((str(p.path), p.probability, p.label) for p in predictions()))
    else:
        result.predictions = list(predictions())
    return result


def _maps(model: Classifier, scenes: list[Path], out: Path, config: Config) -> PredictResult:
    result = PredictResult(out)
    scenes = [scene for scene in dict.fromkeys(scenes) if not _is_map_output(scene)] or scenes
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    mine = list(zip(scenes, _map_paths(scenes, out), strict=True))[rank::processes]
    with console.progress("Scenes", len(mine)) as advance:
        for scene, path in mine:
            try:
                result.maps.append(map_scene(model, scene, path, config))
            except SentinelError as error:
                result.fail(error)
            advance(1)
    return result


def _is_map_output(path: Path) -> bool:
    """Maps may be written among the scenes, and the next run must not scan them."""
    return path.with_name(f".{path.stem}.backdrop.png").exists()


def _map_paths(scenes: list[Path], out: Path) -> list[Path]:
    is_file = out.suffix.lower() in MAP_SUFFIXES
    if is_file and len(scenes) == 1:
        return [out]
    stems = ["demo" if scene == DEMO_SCENE else scene.resolve().stem for scene in scenes]
    uses = Counter(stems)
    names = [
        stem if uses[stem] == 1 else f"{stem}-{digest(scene.resolve())[:6]}"
        for stem, scene in zip(stems, scenes, strict=True)
    ]
    return [
        out.with_stem(f"{out.stem}-{name}") if is_file else out / f"{name}.tif" for name in names
    ]
