"""Training a detector: the one loop, on windows, with scans of the ground between epochs."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from sentinel_cls.metrics.decision import sigmoid
from sentinel_cls.metrics.objects import HeldOut, Matches, match
from sentinel_cls.model.model import Model
from sentinel_cls.model.peaks import Candidates, Detect, Tile, one_for_each_object, scan_tile, tiles
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.runtime.devices import Hardware, cudnn
from sentinel_cls.training.finishing import Member
from sentinel_cls.training.loop import Trainer
from sentinel_cls.training.step import TEACHER_SHARE
from sentinel_cls.training.windows import Ground, WindowBatches, WindowSampler, grounds_of

# Of network input, in a scan between epochs. Validation is only watched, and gets less.
_TRAINING_PIXELS, _VALIDATION_PIXELS = 2**23, 2**21
_FALSE_PER_OBJECT = 6  # false detections that a scan adds to the draws
_FADE = 0.5  # of an earlier scan's mistakes, at each new one


def detection_loss(maps: Tensor, targets: Tensor) -> Tensor:
    """Summed over the windows, as a classifier's loss is over its chips."""
    logits, peaks, known = maps[:, 0], targets[:, 0], targets[:, -1]
    found, wanted = logits.sigmoid() * known, peaks * known
    entropy = binary_cross_entropy_with_logits(logits, peaks, known, reduction="sum")
    # Dice weighs a few false cells against the objects, where entropy sees only empty ground.
    dice = 1 - (2 * (found * wanted).sum() + 1) / (found.square().sum() + wanted.square().sum() + 1)
    middles = wanted.square()
    sizes = ((maps[:, 1:] - targets[:, 1:-1]).abs().mean(1) * middles).sum() / (middles.sum() + 1)
    return 0.02 * entropy + len(maps) * (dice + 0.2 * sizes)


class GroundScan(NamedTuple):
    """The candidates on one split's part of a scene, in the scene's own pixels."""

    ground: int
    found: Candidates
    owners: np.ndarray  # each one's object, or -1
    objects: np.ndarray  # the numbers of those on the ground that was scanned


def scan_ground(
    detect: Detect,
    grounds: list[Ground],
    split: str,
    zoom: float,
    pixels: float = math.inf,
    seed: int = 0,
) -> list[GroundScan]:
    """Random tiles, up to so many `pixels` of network input. Every other one holds an object,
    or a sample of a large scene would have none."""
    kinds: tuple[list[tuple[int, Tile]], ...] = [], []
    for number, ground in enumerate(grounds):
        own = ground.middles[ground.scene.split_at(ground.scene.middles) == split]
        for tile in tiles(ground.shape, zoom) if split in ground.scene.splits else ():
            kinds[not _on(own, [tile]).any()].append((number, tile))
    for kind in kinds:
        random.Random(seed).shuffle(kind)
    chosen: dict[int, list[Tile]] = {}
    left = pixels / zoom**2
    for number, tile in filter(None, chain.from_iterable(zip_longest(*kinds))):
        if left > 0 and grounds[number].mask(split, tile.kept).any():
            chosen.setdefault(number, []).append(tile)
            left -= tile.kept.height * tile.kept.width
    return [
        _scan(detect, number, grounds[number], those, split, zoom)
        for number, those in sorted(chosen.items())
    ]


def _scan(
    detect: Detect, number: int, ground: Ground, those: list[Tile], split: str, zoom: float
) -> GroundScan:
    scene = ground.scene
    tables = (
        scan_tile(detect, ground.read(t.read), t, zoom, ground.mask(split, t.read))[1]
        for t in those
    )
    found = one_for_each_object(tables).scaled(1 / ground.factors)
    objects = np.flatnonzero(_on(ground.middles, those) & (scene.split_at(scene.middles) == split))
    owners = match(found.middles, found.logits, scene.objects)
    counts = np.where(
        owners < 0, ground.is_labelled(found.middles * ground.factors), np.isin(owners, objects)
    )
    return GroundScan(number, found.where(counts), owners[counts], objects)


def _on(places: np.ndarray, those: list[Tile]) -> np.ndarray:
    corners = np.array([tile.kept for tile in those])[:, None, [1, 0, 3, 2]]
    offsets = places - corners[..., :2]
    return ((offsets >= 0) & (offsets < corners[..., 2:])).all(2).any(0)


def matches(scans: list[GroundScan]) -> Matches:
    return Matches.joined([Matches(s.found.logits, s.owners >= 0, len(s.objects)) for s in scans])


def held_out_objects(scans: list[GroundScan], grounds: list[Ground]) -> HeldOut:
    tables = [np.insert(s.found.table, 0, grounds[s.ground].scene.number, 1) for s in scans]
    return HeldOut(np.concatenate(tables), matches(scans))


@dataclass
class DetectorTrainer(Trainer):
    """After each epoch it looks for its own mistakes on the training ground, to draw them next."""

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.spec.detector and self.recipe.steps_per_epoch
        self.zoom = self.spec.detector.zoom
        self.grounds = grounds_of(self.cache, self.spec.bands)
        recipe = self.recipe
        self.sampler = WindowSampler(
            self.grounds, recipe.batch_size, self.recipe.steps_per_epoch, self.settings.seed, []
        )
        self.batches = WindowBatches(self.grounds, self.zoom, self.hardware.device)
        self.step.loss = self._loss

    def __str__(self) -> str:
        return f"a detector of {len(self.sampler.objects):,} objects, on {super().__str__()}"

    def steps(self) -> Iterator[Tensor]:
        self.sampler.mistakes = self.progress.mistakes
        return super().steps()

    def held_out(self) -> Member:
        """Once it is fitted. Chips and ground are scored as the saved model will score them."""
        assert self.spec.detector
        model = Model([self.network], views=self.spec.detector.views).frozen()
        detect, cache = detecting(model, Hardware(self.hardware.device, "fp32")), self.cache
        rows = cache.indices("val")
        parts = np.array_split(rows, math.ceil(len(rows) * self.spec.input_size**2 / 2**17))
        logits = [
            detect(cache.reflectance(p, self.spec.bands))[:, 0].max((1, 2)) for p in parts if len(p)
        ]
        scans = scan_ground(detect, self.grounds, "val", self.zoom)
        return Member(
            self.network, cache, np.concatenate(logits), held_out_objects(scans, self.grounds)
        )

    def _loss(self, maps: Tensor, targets: Tensor, taught: Tensor | None) -> Tensor:
        if taught is not None:
            peaks = targets[:, :1].lerp(taught[:, :1].sigmoid(), TEACHER_SHARE)
            targets = torch.cat([peaks, taught[:, 1:], targets[:, -1:]], 1)
        return detection_loss(maps, targets)

    def _end_epoch(self) -> dict[str, float]:
        progress = self.progress
        self.context.average_statistics(self.network)
        detect = detecting(Model([self.network.eval()]).frozen(), self.hardware)
        scans = partial(scan_ground, detect, self.grounds, zoom=self.zoom)
        quality = self.context.from_main(
            lambda: matches(scans("val", pixels=_VALIDATION_PIXELS)).average_precision()
        )
        if progress.epoch < self.recipe.epochs:
            new = self.context.from_main(
                lambda: self._mistakes(scans("train", pixels=_TRAINING_PIXELS, seed=progress.epoch))
            )
            old = [[*place, _FADE * weight, kind] for *place, weight, kind in progress.mistakes]
            progress.mistakes = [mistake for mistake in old if mistake[3] > 0.01] + new
        # A few dozen objects cannot tell epochs apart, and the last has had the lowest rate.
        self._keep_if_best(1 - quality, [], always=not self.settings.patience)
        return {"val_loss": 1 - quality, "val_average_precision": quality}

    def _mistakes(self, scans: list[GroundScan]) -> list[list[float]]:
        missed, false = [np.empty((0, 5))], [np.empty((0, 5))]
        for number, found, owners, objects in scans:
            ground, scores = self.grounds[number], sigmoid(found.logits)
            doubts = np.ones(len(ground.middles))
            doubts[owners[owners >= 0]] -= scores[owners >= 0]
            for rows, places, weights, kind in (
                (missed, ground.middles[objects], doubts[objects], 1),
                (false, found.middles[owners < 0] * ground.factors, scores[owners < 0], 0),
            ):
                rows.append(
                    np.column_stack(np.broadcast_arrays(number, *places.T, weights**0.5, kind))
                )
        worst = np.concatenate(false)
        worst = worst[np.argsort(-worst[:, 3])][: _FALSE_PER_OBJECT * len(self.sampler.objects)]
        return np.concatenate([*missed, worst]).round(3).tolist()


def detecting(model: Model, hardware: Hardware) -> Detect:
    @torch.no_grad()
    def detect(images: np.ndarray) -> np.ndarray:
        # Tiles come in many shapes, and cudnn would search anew for each.
        with hardware.autocast(), cudnn(benchmark=False, tf32=True):
            return model.maps(torch.from_numpy(images).to(hardware.device)).cpu().numpy()

    return detect


def trainer_for(spec: ModelSpec) -> type[Trainer]:
    return DetectorTrainer if spec.detector else Trainer
