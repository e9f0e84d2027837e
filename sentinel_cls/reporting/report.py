"""The report: one HTML file that needs nothing else."""

import base64
from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import shapely
from PIL import Image, ImageDraw

from sentinel_cls import __version__
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.errors import counted
from sentinel_cls.evaluation.explain import grad_cam
from sentinel_cls.evaluation.findings import Findings, Suspects
from sentinel_cls.evaluation.map_scores import MapFindings
from sentinel_cls.geo.grid import Window
from sentinel_cls.imagery import pixels
from sentinel_cls.imagery.scene import Scene
from sentinel_cls.inference.classifier import Classifier
from sentinel_cls.metrics import scores as metrics
from sentinel_cls.metrics.objects import TOLERANCE
from sentinel_cls.runtime.files import write_text

_SHOWN = 12
_CARD, _WIDEST_CARD = 192, 768  # pixels of a picture, and of the scene in it
_SAME = 0.001  # of average precision
_FEWEST_POSITIVES = 10  # to call anything clear


def verdict(findings: Findings) -> list[str]:
    """The result in plain words, the main point first."""
    counts = metrics.confusion(findings.labels, findings.flagged)
    hits, alarms = counts["true_positives"], counts["false_positives"]
    precision, chance = findings.scores["average_precision"], findings.labels.mean()
    sentences = [
        *_map_verdict(findings),
        f"It finds {hits:,} of {findings.labels.sum():,} positive {findings.scored_on} chips, with "
        f"{counted(alarms, 'false alarm')} among {(findings.labels == 0).sum():,} negative ones.",
        f"Average precision is {precision.value:.3f}, and very likely between {precision.low:.2f} "
        f"and {precision.high:.2f} on new ground of the same kind. Guessing scores {chance:.2f}.",
    ]
    if findings.scores["roc_auc"].low <= 0.5:
        sentences.append("This test cannot tell the model from guessing.")
    if findings.baseline and findings.gain:
        gain, simple = findings.gain, findings.baseline["average_precision"].value
        if gain.value < -_SAME:
            outcome = "they win" if gain.high < -_SAME else "they are ahead, though not clearly"
        elif gain.low > _SAME and hits and findings.labels.sum() >= _FEWEST_POSITIVES:
            outcome = "this model is clearly better"
        else:
            outcome = "this model is not clearly better"
        sentences.append(f"Extra trees on band percentiles score {simple:.3f}: {outcome}.")
    return sentences


def _map_verdict(findings: Findings) -> list[str]:
    if not (found := findings.map):
        return []
    f1, ground = found.scores["f1"], f"{found.km2:,.1f} km² of {findings.scored_on} ground"
    score = f"F1 {f1.value:.2f}, very likely {f1.low:.2f} to {f1.high:.2f}"
    if found.by_object:
        alarms = counted(found.detections - round(found.found), "false detection")
        return [
            f"The map finds {found.found:,.0f} of {found.objects:,} objects, with {alarms}, "
            f"on {ground}: {score}."
        ]
    recall, precision = (found.scores[name].value for name in ("recall", "precision"))
    return [
        f"The map covers {recall:.0%} of the positive area, and {precision:.0%} of what it marks "
        f"is positive, on {ground}: {score}."
    ]


def write_report(
    path: Path,
    name: str,
    model: Classifier,
    findings: Findings,
    pictures: dict[str, Path],
    suspects: Suspects | None,
) -> None:
    cache = findings.cache
    wrong = np.flatnonzero(findings.flagged != findings.labels)
    wrong = wrong[np.argsort(-np.abs(findings.labels - findings.probabilities)[wrong])][:_SHOWN]
    doubted = min(int((suspects.doubt > 0.5).sum()), _SHOWN) if suspects else 0
    heat = grad_cam(
        model, cache.reflectance(findings.rows[wrong], model.bands), findings.flagged[wrong]
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        name=name,
        spec=model.spec,
        manifest=cache.manifest,
        findings=findings,
        verdict=verdict(findings),
        metric_names=metrics.METRICS,
        pictures={title: _inline(file.read_bytes()) for title, file in pictures.items()},
        mistakes=_cards(cache, findings.rows[wrong], findings.probabilities[wrong], heat),
        map_mistakes=_map_cards(findings.map, model.spec.source_size[0]) if findings.map else [],
        tolerance=TOLERANCE,
        suspects=suspects,
        suspect_cards=_cards(cache, suspects.rows[:doubted], suspects.probabilities[:doubted])
        if suspects
        else [],
        today=date.today().isoformat(),
        version=__version__,
    )
    write_text(path, page)


def _cards(
    cache: Cache, rows: np.ndarray, probabilities: np.ndarray, heat: np.ndarray | None = None
) -> list[dict[str, Any]]:
    bands, cards = cache.manifest.bands, []
    for place, (row, chip) in enumerate(zip(rows, cache.reflectance(rows, bands), strict=True)):
        views = {"true colour": pixels.colour(chip, bands)}
        if set(pixels.FALSE_COLOUR) <= set(bands):
            views["false colour"] = pixels.colour(chip, bands, pixels.FALSE_COLOUR)
        if heat is not None:
            fine = Image.fromarray(heat[place]).resize(chip.shape[1:], Image.Resampling.BILINEAR)
            glow = 255 * matplotlib.colormaps["inferno"](np.asarray(fine))[..., :3]
            views["evidence"] = (0.45 * views["true colour"] + 0.55 * glow).astype(np.uint8)
        encoded = {k: _inline(pixels.to_png(v)) for k, v in views.items()}
        entry = cache.rows[row]
        where = "row {}, column {}".format(*entry["window"].split()) if entry["window"] else ""
        file = Path(entry["path"]).name
        cards.append(
            entry
            | {"file": file, "where": where, "probability": probabilities[place], "views": encoded}
        )
    return cards


def _map_cards(found: MapFindings, chip: int) -> list[dict[str, Any]]:
    """Each mistake, outlined on the ground around it."""
    cards = []
    for path, outline, probability in found.mistakes:
        left, top, right, bottom = outline.bounds
        side = min(round(max(1.5 * chip, 1.5 * (right - left), 1.5 * (bottom - top))), _WIDEST_CARD)
        x, y = outline.point_on_surface().coords[0]
        window = Window(round(y - side / 2), round(x - side / 2), side, side)
        with Scene(path, found.options) as scene:
            picture = Image.fromarray(pixels.colour(scene.read(window), scene.bands))
        picture = picture.resize((_CARD, _CARD), Image.Resampling.NEAREST)
        for part in shapely.get_parts(outline.boundary):
            line = (shapely.get_coordinates(part) - window[1::-1]) * _CARD / side
            ImageDraw.Draw(picture).line(line.ravel().tolist(), "#ffd60a", 2)
        where = f"{path.name}, row {y:.0f}, column {x:.0f}"
        cards.append(
            {
                "source": _inline(pixels.to_png(np.asarray(picture))),
                "where": where,
                "probability": probability,
            }
        )
    return cards


def _inline(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
