"""Train, validation and test sets that share no ground, and stay put when chips are added."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import shapely

from sentinel_cls.config.sections import SplitConfig
from sentinel_cls.dataset import grouping
from sentinel_cls.dataset.cache import EXCLUDED, SPLITS, Cache
from sentinel_cls.dataset.grouping import Chips, Grouping
from sentinel_cls.dataset.leakage import LeakageGraph
from sentinel_cls.errors import LabelError, some
from sentinel_cls.geo.overlap import overlaps_any
from sentinel_cls.imagery.notes import Note

_ATTEMPTS = 20
_FAIR_IMBALANCE = 0.3  # a split may miss its share of a class by this part of that share
_FAIR_LOSS = 0.15  # the share of chips that may be excluded before larger blocks are tried


@dataclass(frozen=True)
class Split:
    """Each chip's split, and how it was drawn."""

    splits: np.ndarray
    groups: np.ndarray  # the group or block of each chip: what is independent of what
    by: str
    block_km: float | None
    notes: list[Note]


def make_split(chips: Chips, config: SplitConfig, earlier_km: float | None = None) -> Split:
    footprints = chips.footprints if config.by != "chip" else np.full_like(chips.footprints, np.nan)
    notes = []
    if not config.test and "test" in chips.given:
        notes.append(Note("With split.test=0, the given test chips are trained on too", True))
        chips = replace(chips, given=np.where(chips.given == "test", "train", chips.given))
    graph = LeakageGraph(chips.digests.tolist(), chips.groups.tolist(), footprints)
    fixed, shares = _fixed_and_open(chips, config)
    wanted = SPLITS if config.test or config.test_region else ("train", "val")

    def draw(groups: Grouping) -> np.ndarray:
        for drawn in _draws(groups, chips.labels, fixed, shares, config.seed):
            splits = _exclude_leaks(drawn, graph, chips)
            if not _lacking(splits, chips.labels, wanted):
                break
        return splits

    anchors, fixed_km = graph.anchors(), config.block_km or earlier_km
    for groups in grouping.candidates(chips, config, footprints, anchors, fixed_km):
        if not (lacking := _lacking(splits := draw(groups), chips.labels, wanted)):
            break
    else:
        raise LabelError(_explain_failure(chips, lacking, groups.names, config))
    # Where chips overlap densely, each edge of a block costs a strip of them.
    larger = groups
    while larger.km and not fixed_km and (splits == EXCLUDED).mean() > _FAIR_LOSS:
        if len(shares) < 2 or len(set(larger.names)) < 2:
            break  # larger blocks would change nothing
        larger = grouping.in_blocks(chips, footprints, anchors, 2 * larger.km, few=True)
        if _lacking(other := draw(larger), chips.labels, wanted):
            break
        if (other == "train").sum() > (splits == "train").sum():
            splits, groups = other, larger
    by = _method(chips, config, groups)
    return Split(splits, groups.names, by, groups.km, notes + _remarks(chips, splits, graph))


def all_for_test(chips: Chips) -> Split:
    """Everything as a test set, still in blocks so that its intervals are honest."""
    graph = LeakageGraph(chips.digests.tolist(), chips.groups.tolist(), chips.footprints)
    groups = next(grouping.blocks(chips, chips.footprints, graph.anchors(), None))
    everything = np.full(len(chips.labels), "test", object)
    return Split(everything, groups.names, "test only", groups.km, [])


def with_test_set_of(base: Cache, chips: Chips, rows: np.ndarray) -> np.ndarray:
    """Given splits that keep `base`'s test set and no other. `rows` are the chips' there, or -1."""
    ground = base.footprints[base.indices("test")]
    given = np.where(chips.given == "test", "", chips.given)
    given[overlaps_any(chips.footprints, ground)] = EXCLUDED
    given[overlaps_any(chips.footprints, ground, share=0.5)] = "test"
    known = np.where(base.splits[rows] == "test", "test", chips.given)
    return np.where(rows >= 0, known, given)


def fold_splits(cache: Cache, fold: int, folds: int) -> np.ndarray:
    """The cache's splits with one of `folds` parts for validation. The test set stays out."""
    pool = np.isin(cache.splits, ("train", "val"))
    names = [str(number) for number in range(folds)]
    parts = _assign(
        cache.split_groups[pool],
        cache.labels[pool],
        np.full(pool.sum(), "", object),
        dict.fromkeys(names, 1 / folds),
        np.random.default_rng(cache.manifest.settings["split.seed"]),
    )
    splits = cache.splits.copy()
    splits[pool] = np.where(parts == names[fold], "val", "train")
    ignore_place = cache.manifest.settings["split.by"] == "chip"
    footprints = np.full_like(cache.footprints, np.nan) if ignore_place else cache.footprints
    graph = LeakageGraph(cache.column("digest").tolist(), [""] * len(splits), footprints)
    splits[(splits == "train") & graph.touching(splits == "val")] = EXCLUDED
    if lacking := _lacking(splits, cache.labels, ("train", "val")):
        raise LabelError(
            f"In fold {fold + 1} of {folds}, {lacking}. Lower sweep.folds or train.ensemble."
        )
    return splits


def _fixed_and_open(chips: Chips, config: SplitConfig) -> tuple[np.ndarray, dict[str, float]]:
    """The splits that are settled, and the shares of those that the other chips go to."""
    fixed = chips.given.copy()
    shares = {"train": 1 - config.val - config.test, "val": config.val, "test": config.test}
    shares = {name: share for name, share in shares.items() if name == "train" or name not in fixed}
    none_given = len(shares) == 3
    shares = {name: share for name, share in shares.items() if share}
    blank = (fixed == "").sum()
    carve = not blank if none_given else blank < (fixed == "train").sum()
    if carve and len(shares) > 1:
        fixed[fixed == "train"] = ""  # what the user's split lacks comes out of their training set
    if config.test_region:
        fixed[_inside_region(chips, config) & (fixed == "")] = "test"
        shares.pop("test", None)
    # With no chip added, the split is the earlier one exactly.
    kept = [*shares, EXCLUDED] if all(chips.earlier) else [*shares]
    stays = (fixed == "") & np.isin(chips.earlier, kept)
    fixed[stays] = chips.earlier[stays]
    return fixed, shares


def _inside_region(chips: Chips, config: SplitConfig) -> np.ndarray:
    from sentinel_cls.geo.vectors import read_area

    assert config.test_region
    if np.isnan(chips.footprints).any():
        raise LabelError("split.test_region needs georeferenced chips, and some have no CRS.")
    area, (x, y) = read_area(config.test_region), chips.footprints.mean(axis=1).T
    inside = shapely.contains_xy(area, x + np.array([[0], [-360], [360]]), y).any(axis=0)
    if not inside.any():
        raise LabelError(f"split.test_region: no chip lies in {config.test_region}. Check its CRS.")
    return inside


def _draws(
    groups: Grouping, labels: np.ndarray, fixed: np.ndarray, shares: dict[str, float], seed: int
) -> Iterator[np.ndarray]:
    """Seeded draws. A few large groups balance badly, so there the fair draws come first."""
    draws = (
        _assign(groups.names, labels, fixed, shares, np.random.default_rng([seed, attempt]))
        for attempt in range(_ATTEMPTS if (fixed == "").any() else 1)
    )

    def imbalance(splits: np.ndarray) -> float:
        held = np.array([np.bincount(labels[splits == name], minlength=2) for name in shares])
        targets = np.outer(list(shares.values()), held.sum(axis=0)) / sum(shares.values())
        return max(_FAIR_IMBALANCE, np.abs(held / np.maximum(targets, 1) - 1).max())

    return iter(sorted(draws, key=imbalance)) if groups.few else draws


def _assign(
    groups: np.ndarray,
    labels: np.ndarray,
    fixed: np.ndarray,
    shares: dict[str, float],
    rng: np.random.Generator,
) -> np.ndarray:
    """Give each group, whole, to the split that most lacks its classes."""
    names = list(shares)
    _, group_of = np.unique(groups.astype(str), return_inverse=True)
    splits, free = fixed.copy(), fixed == ""
    home = np.full(group_of.max() + 1, -1)
    for place, name in enumerate(names):
        home[group_of[(fixed == name) & (home[group_of] < 0)]] = place
    held, waiting = np.zeros((len(names), 2)), np.zeros((len(home), 2))
    place_of = np.array([names.index(name) if name in shares else -1 for name in fixed])
    place_of[free] = home[group_of[free]]
    np.add.at(held, (place_of[place_of >= 0], labels[place_of >= 0]), 1)
    np.add.at(waiting, (group_of[free & (place_of < 0)], labels[free & (place_of < 0)]), 1)

    totals = np.maximum(held.sum(0) + waiting.sum(0), 1)
    targets = np.outer(list(shares.values()), totals) / sum(shares.values())
    order = rng.permutation(np.flatnonzero(waiting.any(axis=1)))
    # The rarer class first, while there is still room to spread it well.
    for group in order[np.argsort(waiting[order, totals.argmin()] == 0, kind="stable")]:
        need = 1 - (held + waiting[group] / 2) / targets + 10 * (held == 0)
        home[group] = (need @ (waiting[group] / totals)).argmax()
        held[home[group]] += waiting[group]
    splits[free] = np.array(names, object)[home[group_of[free]]]
    return splits


def _exclude_leaks(splits: np.ndarray, graph: LeakageGraph, chips: Chips) -> np.ndarray:
    """Where linked chips ended up apart, keep old before new, and test before training chips."""
    splits, kept = splits.copy(), np.zeros(len(splits), bool)
    old, given = chips.earlier == splits, chips.given == splits
    for age in (old, ~old):
        for name in reversed(SPLITS):
            those, others = age & (splits == name), kept & (splits != name)
            if not those.any():
                continue
            # Between two chips that the user placed, a leak is theirs to mend, and is reported.
            leaks = np.where(given, graph.touching(others & ~given), graph.touching(others))
            splits[those & leaks] = EXCLUDED
            kept |= those & ~leaks
    return splits


def _lacking(splits: np.ndarray, labels: np.ndarray, wanted: tuple[str, ...]) -> str:
    return some(
        f"{name} has no {kind} chip"
        for name in wanted
        for label, kind in ((1, "positive"), (0, "negative"))
        if not (labels[splits == name] == label).any()
    )


def _method(chips: Chips, config: SplitConfig, groups: Grouping) -> str:
    if set(chips.given) == set(SPLITS):
        return "as given"
    made = groups.method
    if config.test_region:
        return f"by held-out region, then {made}"
    return f"partly as given, else {made}" if any(chips.given) else made


def _remarks(chips: Chips, splits: np.ndarray, graph: LeakageGraph) -> list[Note]:
    notes = []
    if excluded := (splits == EXCLUDED).sum():
        notes.append(Note(f"{excluded} chips overlap a chip of another split, and are not used"))
    leaking = np.zeros(len(splits), bool)
    for name in SPLITS:
        leaking |= (splits == name) & graph.touching((splits != name) & (splits != EXCLUDED))
    if leaking.any():
        text = (
            f"In the given split, {leaking.sum()} chips overlap, duplicate or share a group with "
            f"a chip of another split, which inflates the scores: {some(chips.names[leaking])}"
        )
        notes.append(Note(text, True))
    both = set(chips.digests[chips.labels == 1]) & set(chips.digests[chips.labels == 0])
    if both:
        twins = (name for name, key in zip(chips.names, chips.digests, strict=True) if key in both)
        notes.append(Note(f"Identical chips have opposite labels: {some(twins)}", True))
    return notes


def _explain_failure(chips: Chips, lacking: str, groups: np.ndarray, config: SplitConfig) -> str:
    positive, negative = (len(set(groups[chips.labels == label])) for label in (1, 0))
    if all(chips.given):
        fix = "Move some chips of that class there, or remove the given split."
    elif any(chips.earlier):
        fix = "Chips keep their splits from the last ingest; change split.seed to draw them anew."
    elif config.test_region:
        fix = "Draw split.test_region so that both classes lie inside it and outside it."
    elif config.by == "scene":
        fix = "Each class needs a scene for each split. Add scenes, or leave split.by unset."
    elif all(chips.groups):
        fix = "Each class needs a group for each split. Add groups, or remove the group column."
    else:
        fix = (
            "Each class needs at least 3. Label more places, or lower split.block_km or data.size; "
            "split.by=chip ignores location, at the price of optimistic scores."
        )
    return (
        f"The chips cannot be split with both classes in every split: "
        f"{lacking}. Neighbours, overlaps, duplicates and groups stay "
        f"together, which leaves {positive} independent positive and {negative} negative sets. "
        + fix
    )
