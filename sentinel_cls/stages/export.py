"""The export stage: a trained model -> four ONNX files, and which one to use."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import torch
from scipy import special

from sentinel_cls.compression import comparison, graphs
from sentinel_cls.compression.comparison import Variant
from sentinel_cls.compression.distillation import distil
from sentinel_cls.compression.pruning import prune
from sentinel_cls.config.loading import flatten, under, with_settings
from sentinel_cls.config.sections import Config
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.evaluation.goal import spec_for_goal
from sentinel_cls.inference.backends import onnx_session
from sentinel_cls.inference.loading import load
from sentinel_cls.metrics.decision import fit_decision_rule
from sentinel_cls.metrics.objects import fit_object_rule
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.model.model import Model, load_model, save_model
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.reporting.charts import plot_exports
from sentinel_cls.reporting.model_card import CARD, ITEM, write_model_card
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import write_csv
from sentinel_cls.runtime.locks import exclusive
from sentinel_cls.runtime.outputs import output, require_unedited
from sentinel_cls.training.detection import matches, scan_ground
from sentinel_cls.training.windows import WINDOW, example_windows, grounds_of
from sentinel_cls.workspace.mlflow_models import MODEL_NAME
from sentinel_cls.workspace.runs import Run
from sentinel_cls.workspace.tracking import Tracker
from sentinel_cls.workspace.workspace import Workspace

_PIXELS_FOR_PRUNING, _PIXELS_FOR_CALIBRATION = 64 * 96**2, 256 * 96**2


@dataclass(frozen=True)
class ExportResult:
    """The four ONNX files beside the trained model, and which one to use."""

    run_id: str
    original: Variant
    variants: list[Variant]
    recommended: Path
    registered: str | None  # the recommended file's address in MLflow, unless that failed
    plot: Path


def run_export(config: Config, run: str | None = None, overwrite: bool = False) -> ExportResult:
    """Export the latest run, or another `run`. Its earlier export stays until this one is whole.

    Files of that export which were edited since are replaced only with `overwrite`.
    """
    workspace = Workspace(config.workdir)
    found = workspace.trained_run(run)
    config = with_settings(config, {"train.device": found.device(config)})
    config, cache = under(config, found.record.settings), workspace.cache_of(found)
    written_last = found.exports / "summary" / "variants.csv"
    for name in () if overwrite else ("fp32", "int8", "pruned", "pruned_int8"):
        require_unedited(found.exports / f"{name}.onnx", written_last)  # before minutes of work
    with exclusive(found.folder), Tracker(config.workdir, found.id) as tracker:
        with output(found.exports, overwrite, written_last) as folder:
            folder.mkdir()
            result = _export(found, cache, config, folder)
        _log(tracker, result, found, config)
    return replace(result, registered=None) if tracker.failed else result


def _export(run: Run, cache: Cache, config: Config, folder: Path) -> ExportResult:
    original, trained = load_model(run.model)[0], load(run.model, device=config.train.device)
    spec, val = spec_for_goal(run, trained, cache, config.evaluate), cache.indices("val")
    ensemble = trained.score_cache(cache, val) if spec.members > 1 else None
    log.info(f"Pruning away about {config.export.prune:.0%} of the FLOPs")
    examples = torch.from_numpy(_training_chips(cache, spec, _PIXELS_FOR_PRUNING))
    # The student of a detector takes one view where its teacher takes several.
    passes = original.views * len(original.networks) if spec.detector else 1
    share = max(0, 1 - (1 - config.export.prune) * passes)
    student = prune(original.networks[0], examples, share)
    distil(student, original, cache, config)
    pruned = Model([student], original.spectral)
    for network in original.networks:  # identities would cost time, and change nothing
        backbone = network.backbone
        backbone.remove_blocks([b for b in backbone.optional_blocks() if b.is_zero_initialised])

    sizes = {}
    for network, names in ((original, ("fp32", "int8")), (pruned, ("pruned", "pruned_int8"))):
        log.info(f"Writing {' and '.join(names)}")
        bare = graphs.trace(network, spec)
        small = graphs.quantise(bare, spec, _training_chips(cache, spec, _PIXELS_FOR_CALIBRATION))
        for name, graph in zip(names, (bare, small), strict=True):
            own = spec.model_copy(update={"variant": name, "members": len(network.networks)})
            own = own.with_detector(views=network.views) if own.detector else own
            own = _calibrated(graph, own, cache, config, ensemble)
            onnx.save(graphs.finish(graph, own), folder / f"{name}.onnx")
            sizes[name] = network.size
            if name == "pruned":
                save_model(folder / "pruned.safetensors", pruned, own)

    log.info("Measuring")
    judge = comparison.Judge(cache, config.export.max_ap_loss, _out_of_fold(run, cache, spec))
    reference = judge.measure("pytorch", run.model, run.model, original.size)
    variants = [
        judge.measure(name, folder / f"{name}.onnx", run.exports / f"{name}.onnx", size)
        for name, size in sizes.items()
    ]
    best = comparison.recommend(variants)
    summary = folder / "summary"
    plot_exports(summary / "speed_accuracy.png", [reference, *variants], best, judge.floor)
    rows = (comparison.table_row(variant, best.path) for variant in (reference, *variants))
    write_csv(summary / "variants.csv", comparison.HEADER, rows)
    write_model_card(folder, run, cache, spec, variants)
    address = f"models:/{config.export.name}@recommended"
    plot = run.exports / "summary" / "speed_accuracy.png"
    return ExportResult(run.id, reference, variants, best.path, address, plot)


def _out_of_fold(run: Run, cache: Cache, spec: ModelSpec) -> float | None:
    """Not for a detector, whose members alone are far weaker than together."""
    probabilities, rows = run.read_out_of_fold(cache), cache.indices("val")
    if spec.members == 1 or spec.detector or probabilities is None:
        return None
    return average_precision(cache.labels[rows], probabilities[rows])


def _training_chips(cache: Cache, spec: ModelSpec, pixels: int) -> np.ndarray:
    """Chips of both classes, up to `pixels` of network input, which bounds time and memory."""
    each = int(np.clip(pixels // spec.input_size**2, 16, 256)) // 2
    if spec.detector:
        return example_windows(
            cache, spec, max(8, int(pixels / 2 * (min(spec.detector.zoom, 1) / WINDOW) ** 2))
        )
    rows = cache.of_both_classes("train", each, np.random.default_rng(0))
    return cache.reflectance(rows, spec.bands)


def _calibrated(
    bare: onnx.ModelProto,
    spec: ModelSpec,
    cache: Cache,
    config: Config,
    ensemble: np.ndarray | None,
) -> ModelSpec:
    """`ensemble` are its probabilities for the validation chips, if the run is one."""
    if spec.variant == "fp32":  # it computes what the original does, and must answer alike
        return spec
    session, rows = onnx_session(bare.SerializeToString()), cache.indices("val")
    batches = (cache.reflectance(rows[at : at + 16], spec.bands) for at in range(0, len(rows), 16))
    logits = np.concatenate([session.run(None, {"chip": chips})[0] for chips in batches])
    if spec.detector and spec.members == 1:
        scans = scan_ground(
            lambda images: session.run(["maps"], {"chip": images})[0],
            grounds_of(cache, spec.bands),
            "val",
            spec.detector.zoom,
        )
        spec = spec.with_detector(rule=fit_object_rule(matches(scans), config.evaluate))
    if ensemble is not None:
        # Its members learnt from these chips, so a variant takes over its out-of-fold calibration.
        wanted = special.logit(ensemble.clip(1e-9, 1 - 1e-9))
        slope, intercept = np.polyfit(logits, wanted, 1).tolist()
        return spec.model_copy(update={"slope": slope, "intercept": intercept})
    rule = fit_decision_rule(cache.labels[rows], logits, config.evaluate)
    return spec.model_copy(update=rule._asdict())


def _log(tracker: Tracker, result: ExportResult, run: Run, config: Config) -> None:
    for variant in (result.original, *result.variants):
        figures = {k: v for k, v in vars(variant).items() if isinstance(v, int | float)}
        tracker.metrics({f"export/{variant.name}/{key}": value for key, value in figures.items()})
    tracker.tags(
        flatten({"export": config.export.model_dump() | {"recommended": result.recommended.stem}})
    )
    for path in (result.plot.parent, run.exports / CARD, run.exports / ITEM):
        tracker.files(path, "export")
    tracker.model(run.model)  # a trial has none there, nor has a run that lost MLflow
    tracker.register(MODEL_NAME, config.export.name, ["trained"])
    # The recommended one last, so that it is also the latest version.
    for variant in sorted(result.variants, key=lambda v: v.path == result.recommended):
        tracker.model(variant.path, variant.name)
        aliases = [variant.name, *(["recommended"] if variant.path == result.recommended else [])]
        tracker.register(variant.name, config.export.name, aliases)
