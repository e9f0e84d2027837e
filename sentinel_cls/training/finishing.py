"""From trained networks to a model: the spectral model's share, calibration and the threshold."""

import math
from typing import NamedTuple

import numpy as np
import torch

from sentinel_cls.config.sections import EvaluateConfig
from sentinel_cls.dataset.cache import Cache
from sentinel_cls.metrics.decision import calibrated_loss, fit_decision_rule
from sentinel_cls.metrics.objects import HeldOut, fit_object_rule
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.model.model import Model
from sentinel_cls.model.network import Network, Preprocess
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.model.spectral import BandStatistics, SpectralModel
from sentinel_cls.runtime.console import log

_MOST_CHIPS = 4000  # to fit the spectral model on
_SHARES = np.array([0, 0.25, 0.5, 0.75])
_CHIPS_PER_VOTE = 3  # neighbours are not independent, so validation proves less than it seems to
_LEAST_SHARE = 0.15  # below it, the spectral model is not worth its time in a scan
_RIVAL = 0.8  # of the network's AP. A far weaker model that seems to help has had luck


class Member(NamedTuple):
    """A network, the split that it was trained on, and its logits for the validation chips."""

    network: Network
    cache: Cache
    logits: np.ndarray
    objects: HeldOut | None = None


class Finished(NamedTuple):
    """`rows` are the chips that a member was validated on, and `logits` that member's."""

    model: Model
    spec: ModelSpec
    rows: np.ndarray
    logits: np.ndarray
    objects: HeldOut | None


def finish(members: list[Member], spec: ModelSpec, goal: EvaluateConfig) -> Finished:
    """Everything here is chosen on chips that the network in question did not learn from."""
    labels = members[0].cache.labels
    rows = np.concatenate([member.cache.indices("val") for member in members])
    logits = np.concatenate([member.logits for member in members])
    model, objects = Model([member.network.cpu() for member in members]), None
    if spec.detector:
        objects = HeldOut.joined([member.objects for member in members if member.objects])
        spec = spec.with_detector(rule=fit_object_rule(objects.matches, goal))
    elif spec.format > 1:  # a resumed run of format 1 ends as it would have
        spectral, scores = _spectral_model(members, spec)
        if weight := _spectral_weight(labels[rows], logits, scores):
            log.info("A spectral model helps on validation, and joins the network")
            spectral.weights *= weight
            model.spectral, logits = spectral, logits + weight * scores
    rule = fit_decision_rule(labels[rows], logits, goal)
    spec = spec.model_copy(update=rule._asdict() | {"members": len(members)})
    return Finished(model, spec, rows, logits, objects)


@torch.no_grad()
def _spectral_model(members: list[Member], spec: ModelSpec) -> tuple[SpectralModel, np.ndarray]:
    """One fitted on all that any member learnt from, and held-out scores like the members'."""
    cache, rng = members[0].cache, np.random.default_rng(0)
    learnt = np.unique(np.concatenate([m.cache.indices("train") for m in members]))
    by_class = (rng.permutation(learnt[cache.labels[learnt] == label]) for label in (0, 1))
    fitted = rng.permutation(np.concatenate([rows[: _MOST_CHIPS // 2] for rows in by_class]))
    needed = np.unique(np.concatenate([fitted, *(m.cache.indices("val") for m in members)]))
    preprocess, statistics, parts = Preprocess(spec), BandStatistics(spec.bands), []
    for rows in np.array_split(needed, math.ceil(len(needed) * spec.chip_size**2 / 2**17)):
        chips = torch.from_numpy(cache.quantised[rows][:, cache.band_indices(spec.bands)])
        parts.append(statistics(preprocess.restore(preprocess(chips))))
    features = torch.cat(parts)

    def fit(rows: np.ndarray) -> SpectralModel:
        labels = torch.from_numpy(cache.labels[rows])
        return SpectralModel.fit(spec.bands, features[np.searchsorted(needed, rows)], labels)

    scores = [
        fit(fitted[member.cache.splits[fitted] == "train"]).score(
            features[np.searchsorted(needed, member.cache.indices("val"))]
        )
        for member in members
    ]
    return fit(fitted), torch.cat(scores).numpy()


def _spectral_weight(labels: np.ndarray, logits: np.ndarray, scores: np.ndarray) -> float:
    """What to multiply its scores by. Shares are averaged by their likelihood on validation,
    since the best one on a hundred chips is mostly luck."""
    scale = float(logits.std() / (scores.std() + 1e-9))
    blends = ((1 - share) * logits + share * scale * scores for share in _SHARES)
    losses = len(labels) * np.array([calibrated_loss(labels, blend) for blend in blends])
    share = np.average(_SHARES, weights=np.exp((losses.min() - losses) / _CHIPS_PER_VOTE))
    weight = scale * share / (1 - share)
    alone, blended = (average_precision(labels, logits + w * scores) for w in (0, weight))
    is_rival = average_precision(labels, scores) >= _RIVAL * alone
    return (
        weight
        if is_rival and losses.argmin() > 0 and share >= _LEAST_SHARE and blended > alone
        else 0.0
    )
