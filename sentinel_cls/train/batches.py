"""Whole batches from the cache: sliced on the device when it fits there, else streamed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sentinel_cls.config import TrainConfig
from sentinel_cls.ingest.cache import ARRAY, Cache
from sentinel_cls.model.spec import ModelSpec
from sentinel_cls.train.augment import Albumentations, Orientations
from sentinel_cls.train.hardware import Hardware
from sentinel_cls.workers import cores

NO_AUGMENTATION = -1  # in place of a draw's seed
_HELD_ON_CPU = 2**29  # bytes. A CPU waits for its network anyway, so a larger copy buys nothing


def plain_draws(rows: np.ndarray) -> np.ndarray:
    """Draws that show each chip as it is."""
    return np.column_stack([rows, np.zeros_like(rows), np.full_like(rows, NO_AUGMENTATION)])


@dataclass
class _Reader(Dataset[Tensor]):
    """Reads a batch, bands last. It holds a path, because a memory map would be pickled whole."""

    path: Path
    bands: list[int]
    augment: Albumentations | None
    _codes: np.ndarray | None = field(default=None, init=False)

    def __getitem__(self, draws: np.ndarray) -> Tensor:
        if self._codes is None:
            self._codes = np.load(self.path, mmap_mode="r")
        codes = self._codes[draws[:, :1], self.bands]
        for chip, seed in zip(codes, draws[:, 2].tolist(), strict=True):
            if self.augment and seed != NO_AUGMENTATION:
                chip[:] = self.augment(chip, seed)
        return torch.from_numpy(codes.transpose(0, 2, 3, 1).copy())


class Batches:
    def __init__(
        self, cache: Cache, spec: ModelSpec, settings: TrainConfig, hardware: Hardware
    ) -> None:
        self.device = hardware.device
        self._labels = torch.from_numpy(cache.labels).float().to(self.device)
        self._orientations = Orientations(spec.chip_size, self.device)
        augment = (
            Albumentations(settings.augment, spec.mean, spec.chip_size)
            if settings.augment
            else None
        )
        reader = _Reader(cache.path / ARRAY, cache.band_indices(spec.bands), augment)
        rows = cache.indices("train", "val")
        size = 2 * len(rows) * len(spec.bands) * spec.chip_size**2
        room = hardware.free_memory() / 4
        too_large = size > (min(room, _HELD_ON_CPU) if self.device.type == "cpu" else room)
        self.streams = bool(augment) or (too_large if settings.stream is None else settings.stream)
        if self.streams:
            self._queue: list[np.ndarray] = []
            self._loader = _loader(reader, self._queue, settings.workers, self.device)
        else:
            self._load(reader, rows, spec)

    def _load(self, reader: _Reader, rows: np.ndarray, spec: ModelSpec) -> None:
        shape = len(rows), spec.chip_size, spec.chip_size, len(spec.bands)
        self._codes = torch.empty(shape, dtype=torch.int16, device=self.device)
        for start in range(0, len(rows), 32):
            self._codes[start : start + 32] = reader[plain_draws(rows[start : start + 32])]
        places = torch.zeros(len(self._labels), dtype=torch.long)
        places[rows] = torch.arange(len(rows))
        self._places = places.to(self.device)

    def __call__(self, plan: Sequence[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """The cache's codes and labels on the device, for each array of draws in `plan`."""
        if not len(plan):
            return
        # One copy to the device for the whole plan: one in each step would wait for the GPU.
        draws = torch.from_numpy(np.concatenate(plan)).to(self.device).split([len(p) for p in plan])
        if self.streams:
            self._queue[:] = plan
            arrived = (codes.to(self.device, non_blocking=True) for codes in self._loader)
            sources = ((codes, torch.arange(len(codes), device=self.device)) for codes in arrived)
        else:
            sources = ((self._codes, self._places[batch[:, 0]]) for batch in draws)
        for (codes, places), batch in zip(sources, draws, strict=True):
            yield self._orientations.pick(codes, places, batch[:, 1]), self._labels[batch[:, 0]]


def _loader(
    reader: _Reader, queue: list[np.ndarray], workers: int | None, device: torch.device
) -> DataLoader[Tensor]:
    if workers is None:  # on a CPU, workers take their cores from the network
        workers = (
            1
            if device.type == "cpu"
            else min(8, max(1, cores() // max(1, torch.cuda.device_count()) - 1))
        )
    return DataLoader(
        reader,
        batch_size=None,
        sampler=queue,  # refilled for each epoch, while the workers live on
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
