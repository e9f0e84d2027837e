"""The evaluate stage: model + cache -> scores, predictions and a report."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinel_cls import console
from sentinel_cls.config import Config, EvaluateConfig
from sentinel_cls.errors import ConfigError
from sentinel_cls.evaluate import metrics
from sentinel_cls.evaluate.explain import band_reliance
from sentinel_cls.evaluate.findings import Findings, examine, predict_rows
from sentinel_cls.evaluate.suspects import find_suspects
from sentinel_cls.ingest import shelf
from sentinel_cls.ingest.cache import Cache
from sentinel_cls.locks import exclusive
from sentinel_cls.predict.backends import TorchBackend
from sentinel_cls.predict.classifier import Classifier
from sentinel_cls.predict.loading import load
from sentinel_cls.runs import Run, all_runs, find_run
from sentinel_cls.scores import choose_threshold
from sentinel_cls.settings import PathLike, flatten
from sentinel_cls.storage import atomic, output_folder, write_csv, write_json
from sentinel_cls.tracking import Tracker

_PREDICTIONS, _SUSPECTS, _REPORT = "predictions.csv", "suspects.csv", "report.html"


@dataclass(frozen=True)
class EvaluateResult:
    run_id: str
    threshold: float
    test: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    baseline: dict[str, float] | None
    confusion: dict[str, int]
    calibration_error: float
    verdict: list[str]
    warnings: list[str]
    predictions: Path
    suspects: Path | None
    report: Path


def run_evaluate(
    config: Config, run: str | None = None, model: PathLike | None = None
) -> EvaluateResult:
    """Score the latest run, another `run`, or a `model` file or address.

    The test set is the run's own, unless the data settings name other data.
    """
    with ExitStack() as cleanup:
        found = None if model else find_run(config.workdir, run)
        tracker = cleanup.enter_context(Tracker(config.workdir, found.id)) if found else None
        classifier = load(found.model if found else model, workdir=config.workdir)
        spec = classifier.spec
        owner = found or next((r for r in all_runs(config.workdir) if r.id == spec.run_id), None)
        if owner and not tracker:
            tracker = cleanup.enter_context(Tracker(config.workdir, owner.id))
        cache, warnings = _test_set(config, owner, classifier)
        own = not cache.manifest.test_only
        rule = (owner.config(config) if owner else config).evaluate
        if found and tracker and own:
            _update_threshold(found, classifier, cache, rule, tracker)
        elif config.evaluate.given():
            console.warn("evaluate.* is ignored: a threshold is chosen only on a run's own data")

        findings = examine(classifier, cache, rule, warnings)
        parts = [] if spec.variant == "trained" else [spec.variant]
        parts += [] if own else [cache.path.name]
        runs = output_folder(config.workdir / "runs")
        folder = runs / (owner.id if owner else "other") / "-".join(["evaluation", *parts])
        folder.parent.mkdir(exist_ok=True)
        with exclusive(folder.parent), atomic(folder) as draft:
            result = _write(draft, folder, classifier, findings, owner)
        if tracker:
            _log(tracker, result, folder, "".join(f"{part}/" for part in parts))
    for warning in result.warnings:
        console.warn(warning)
    return result


def _test_set(config: Config, run: Run | None, model: Classifier) -> tuple[Cache, list[str]]:
    asked = shelf.data_settings(config, only_given=True)
    if run and all(run.record.settings.get(key) == value for key, value in asked.items()):
        return shelf.cache_of(run), []
    if not (config.data.path or config.data.url or config.data.labels):
        why = "differ from the run's" if run else "are needed: the model's run is not here"
        raise ConfigError(f"Data settings {why}. Name the labelled set to evaluate on with --data.")
    from sentinel_cls.evaluate import other_set

    console.say("These are not the run's own data settings: every chip counts as a test chip")
    cache = other_set.ingest_for_test(config, model.spec)
    return cache, other_set.doubts(cache, model.spec, config)


def _update_threshold(
    run: Run, model: Classifier, cache: Cache, rule: EvaluateConfig, tracker: Tracker
) -> None:
    """Choose on validation, and store the choice wherever the model is."""
    from sentinel_cls.model.store import save_model

    rows = cache.indices("val")
    probabilities = predict_rows(model, cache, rows)
    threshold = choose_threshold(cache.labels[rows], probabilities, rule)
    if not np.array_equal(probabilities >= threshold, probabilities >= model.threshold):
        assert isinstance(model.backend, TorchBackend)
        model.threshold = threshold
        save_model(
            run.model, model.backend.network, model.spec.model_copy(update={"threshold": threshold})
        )
        tracker.model(run.model, replace=True)
        if run.exports.exists():
            console.warn("The exported files keep their old thresholds until you export again")
    settings = {k: v for k, v in run.record.settings.items() if not k.startswith("evaluate.")}
    run.record.settings = settings | flatten({"evaluate": rule.given()})
    run.save()
    tracker.tags(flatten({"evaluate": rule.model_dump()}))


def _write(
    draft: Path, folder: Path, model: Classifier, findings: Findings, run: Run | None
) -> EvaluateResult:
    """Write into `draft`, which then becomes `folder`."""
    from sentinel_cls.evaluate.plots import draw_all
    from sentinel_cls.evaluate.report import verdict, write_report

    cache, suspects = findings.cache, None
    _write_chips(
        draft / _PREDICTIONS,
        cache,
        findings.rows,
        probability=findings.probabilities,
        predicted=findings.flagged.astype(int),
    )
    if not cache.manifest.test_only:
        suspects = find_suspects(model, cache, run.out_of_fold if run else None)
        _write_chips(
            draft / _SUSPECTS,
            cache,
            suspects.rows,
            probability=suspects.probabilities,
            doubt=suspects.doubt,
        )
    pictures = draw_all(draft, findings, band_reliance(model, cache))
    name = f"run {run.record.name}" if run else f"a {model.spec.variant} model"
    write_report(draft / _REPORT, name, model, findings, pictures, suspects)
    result = EvaluateResult(
        run_id=model.spec.run_id,
        threshold=findings.threshold,
        test={name: score.value for name, score in findings.scores.items()},
        intervals={name: (score.low, score.high) for name, score in findings.scores.items()},
        baseline={name: score.value for name, score in findings.baseline.items()}
        if findings.baseline
        else None,
        confusion=metrics.confusion(findings.labels, findings.flagged),
        calibration_error=metrics.calibration_error(findings.labels, findings.probabilities),
        verdict=verdict(findings),
        warnings=findings.warnings,
        predictions=folder / _PREDICTIONS,
        suspects=folder / _SUSPECTS if suspects else None,
        report=folder / _REPORT,
    )
    write_json(
        draft / "scores.json", {k: v for k, v in vars(result).items() if not isinstance(v, Path)}
    )
    return result


def _write_chips(path: Path, cache: Cache, rows: np.ndarray, **columns: np.ndarray) -> None:
    known = ("path", "window", "class", "split", "label")
    values = [cache.column(name)[rows] for name in known] + [c.tolist() for c in columns.values()]
    write_csv(path, (*known, *columns), zip(*values, strict=True))


def _log(tracker: Tracker, result: EvaluateResult, folder: Path, prefix: str) -> None:
    logged = {f"test_{name}": value for name, value in (result.test | result.confusion).items()}
    low, high = result.intervals["average_precision"]
    logged |= {"test_average_precision_low": low, "test_average_precision_high": high}
    logged |= {"threshold": result.threshold, "test_calibration_error": result.calibration_error}
    if result.baseline:
        logged["baseline_average_precision"] = result.baseline["average_precision"]
    tracker.metrics({prefix + name: value for name, value in logged.items()})
    tracker.files(folder, folder.name)
