"""The export stage: a trained model -> four ONNX files, and which one to use."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import torch

from sentinel_cls import console, scores
from sentinel_cls.config import Config
from sentinel_cls.evaluate.findings import predict_rows
from sentinel_cls.export import comparison, graphs
from sentinel_cls.export.comparison import Variant
from sentinel_cls.export.pruning import prune
from sentinel_cls.export.recovery import recover
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.ingest.shelf import cache_of
from sentinel_cls.locks import exclusive
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.model.store import load_model, save_model
from sentinel_cls.predict.backends import onnx_session
from sentinel_cls.predict.loading import load
from sentinel_cls.runs import Run, find_run
from sentinel_cls.settings import flatten
from sentinel_cls.storage import atomic, write_csv
from sentinel_cls.tracking import MODEL_NAME, Tracker

_PIXELS_FOR_PRUNING, _PIXELS_FOR_CALIBRATION = 64 * 96**2, 256 * 96**2


@dataclass(frozen=True)
class ExportResult:
    run_id: str
    original: Variant
    variants: list[Variant]
    recommended: Path
    registered: str | None  # the recommended file's address in MLflow, unless that failed
    plot: Path


def run_export(config: Config, run: str | None = None) -> ExportResult:
    """Export the latest run, or another `run`. Its earlier export stays until this one is whole."""
    found = find_run(config.workdir, run)
    config, cache = found.config(config), cache_of(found)
    with exclusive(found.folder), Tracker(config.workdir, found.id) as tracker:
        with atomic(found.exports) as folder:
            folder.mkdir()
            result = _export(found, cache, config, folder)
        _log(tracker, result, found, config)
    return replace(result, registered=None) if tracker.failed else result


def _export(run: Run, cache: Cache, config: Config, folder: Path) -> ExportResult:
    original, spec = load_model(run.model)
    console.say(f"Pruning away about {config.export.prune:.0%} of the arithmetic")
    examples = torch.from_numpy(_training_chips(cache, spec, _PIXELS_FOR_PRUNING))
    pruned = prune(original, examples, config.export.prune)
    recover(pruned, original, spec, cache, config)

    sizes = {}
    for network, names in ((original, ("fp32", "int8")), (pruned, ("pruned", "pruned_int8"))):
        console.say(f"Writing {' and '.join(names)}")
        bare = graphs.trace(network, spec)
        small = graphs.quantise(bare, spec, _training_chips(cache, spec, _PIXELS_FOR_CALIBRATION))
        for name, graph in zip(names, (bare, small), strict=True):
            own = _calibrated(graph, spec.model_copy(update={"variant": name}), cache, config)
            onnx.save(graphs.finish(graph, own), folder / f"{name}.onnx")
            sizes[name] = network.size
            if name == "pruned":
                save_model(folder / "pruned.safetensors", pruned, own)

    console.say("Measuring")
    judge = _Judge(cache, config.export.max_ap_loss)
    reference = judge.measure("pytorch", run.model, run.model, original.size)
    variants = [
        judge.measure(name, folder / f"{name}.onnx", run.exports / f"{name}.onnx", size)
        for name, size in sizes.items()
    ]
    best = comparison.recommend(variants)
    summary = folder / "summary"
    comparison.plot(summary / "speed_accuracy.png", [reference, *variants], best, judge.floor)
    rows = (comparison.table_row(variant, best.path) for variant in (reference, *variants))
    write_csv(summary / "variants.csv", comparison.HEADER, rows)
    address = f"models:/{config.export.name}@recommended"
    plot = run.exports / "summary" / "speed_accuracy.png"
    return ExportResult(run.id, reference, variants, best.path, address, plot)


def _training_chips(cache: Cache, spec: ModelSpec, pixels: int) -> np.ndarray:
    """Chips of both classes, up to `pixels` of network input, which bounds time and memory."""
    each = int(np.clip(pixels // spec.input_size**2, 16, 256)) // 2
    rows = cache.of_both_classes("train", each, np.random.default_rng(0))
    return cache.reflectance(rows, spec.bands)


def _calibrated(bare: onnx.ModelProto, spec: ModelSpec, cache: Cache, config: Config) -> ModelSpec:
    session, rows = onnx_session(bare.SerializeToString()), cache.indices("val")
    batches = (cache.reflectance(rows[at : at + 16], spec.bands) for at in range(0, len(rows), 16))
    logits = np.concatenate([session.run(None, {"chip": chips})[0] for chips in batches])
    labels, unchanged = cache.labels[rows], spec.variant == "fp32"
    if not unchanged:  # FP32 computes what the original does, and must give its probabilities
        slope, intercept, _ = scores.calibrate(labels, logits)
        spec = spec.model_copy(update={"slope": slope, "intercept": intercept})
    probabilities = spec.probability(logits)
    threshold = scores.choose_threshold(labels, probabilities, config.evaluate)
    if unchanged and np.array_equal(probabilities >= threshold, probabilities >= spec.threshold):
        return spec
    return spec.model_copy(update={"threshold": threshold})


class _Judge:
    """Measures files. The first one is the original, against which the others are held."""

    def __init__(self, cache: Cache, max_loss: float) -> None:
        self.cache, self.max_loss = cache, max_loss
        self.floor = 0.0
        self._decisions: np.ndarray | None = None

    def measure(self, name: str, file: Path, final_path: Path, parameters: int) -> Variant:
        model, cache = load(file), self.cache
        val, test = cache.indices("val"), cache.indices("test")
        on_val = scores.average_precision(cache.labels[val], predict_rows(model, cache, val))
        probabilities = predict_rows(model, cache, test)
        decisions = probabilities >= model.threshold
        if self._decisions is None:
            self._decisions, self.floor = decisions, on_val - self.max_loss
        chips = cache.reflectance(np.resize(val, 2 * model.batch_size), model.bands)
        return Variant(
            name=name,
            path=final_path,
            bytes=file.stat().st_size,
            parameters=parameters,
            chips_per_second=len(chips) / comparison.seconds_per_call(model, chips, 0.5),
            latency_ms=1000 * comparison.seconds_per_call(model, chips[:1], 0.2),
            val_average_precision=on_val,
            average_precision=scores.average_precision(cache.labels[test], probabilities),
            agreement=float(np.mean(decisions == self._decisions)),
            threshold=model.threshold,
            # FP32 is the original: rounding alone must not leave nothing to recommend.
            passed=on_val >= self.floor or name == "fp32",
        )


def _log(tracker: Tracker, result: ExportResult, run: Run, config: Config) -> None:
    for variant in (result.original, *result.variants):
        figures = {k: v for k, v in vars(variant).items() if isinstance(v, int | float)}
        tracker.metrics({f"export/{variant.name}/{key}": value for key, value in figures.items()})
    tracker.tags(
        flatten({"export": config.export.model_dump() | {"recommended": result.recommended.stem}})
    )
    tracker.files(result.plot.parent, "export")
    tracker.model(run.model, replace=True)  # a trial has none there, nor has a run that lost MLflow
    tracker.register(MODEL_NAME, config.export.name, ["trained"])
    # The recommended one last, so that it is also the latest version.
    for variant in sorted(result.variants, key=lambda v: v.path == result.recommended):
        tracker.model(variant.path, variant.name)
        aliases = [variant.name] + ["recommended"] * (variant.path == result.recommended)
        tracker.register(variant.name, config.export.name, aliases)
