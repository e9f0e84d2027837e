"""Which chips each step sees. A function of the seed and the epoch, so any step can be resumed."""

import math
from dataclasses import dataclass

import numpy as np

_RARE_SHARE = 0.2


@dataclass(frozen=True)
class Sampler:
    chips: np.ndarray  # rows of the cache
    labels: np.ndarray  # of those chips
    batch_size: int
    seed: int
    balance: bool

    @property
    def steps(self) -> int:
        return math.ceil(len(self.chips) / self.batch_size)

    def epoch(self, epoch: int) -> np.ndarray:
        """(steps, batch, 3): each draw's row, orientation and augmentation seed.

        Every batch is full: a short one would upset BatchNorm and cudnn's choice of algorithm.
        """
        fixed, fresh = (
            np.random.default_rng(self.seed),
            np.random.default_rng([self.seed, epoch + 1]),
        )
        first_orientation = fixed.integers(8, size=len(self.chips))
        draws = []
        for members, count in self._quotas():
            # Going round a fixed order shows every chip before any is shown again.
            turns, places = np.divmod(epoch * count + np.arange(count), len(members))
            chosen = fixed.permutation(members)[places]
            # 3 and 8 share no factor, so 8 showings of a chip are its 8 orientations.
            draws.append(
                np.stack([self.chips[chosen], (first_orientation[chosen] + 3 * turns) % 8], 1)
            )
        plan = fresh.permutation(np.concatenate(draws))
        plan = np.column_stack([plan, fresh.integers(2**31, size=len(plan))])
        return plan.reshape(self.steps, self.batch_size, 3)

    def _quotas(self) -> list[tuple[np.ndarray, int]]:
        total = self.steps * self.batch_size
        rare, common = sorted((np.flatnonzero(self.labels == label) for label in (0, 1)), key=len)
        if not self.balance or len(rare) >= _RARE_SHARE * len(self.chips):
            return [(np.arange(len(self.chips)), total)]
        wanted = math.ceil(_RARE_SHARE * total)
        return [(rare, wanted), (common, total - wanted)]
