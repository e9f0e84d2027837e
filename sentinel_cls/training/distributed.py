"""The processes of one training, as torchrun started them. Alone, every call is a no-op."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from inspect import signature
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sentinel_cls.errors import SentinelError

Value = TypeVar("Value")


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank among `size` processes."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def from_main(self, make: Callable[[], Value]) -> Value:
        """Run `make` on the first process, and give all its result, or its error."""
        if self.size == 1:
            return make()
        box: list[Any] = [None]
        if self.is_main:
            try:
                box[0] = make()
            except SentinelError as error:
                box[0] = error
        dist.broadcast_object_list(box)
        if isinstance(box[0], SentinelError):
            raise box[0]
        return box[0]

    def average_statistics(self, module: nn.Module) -> None:
        """Give every process the same running statistics of BatchNorm, and so the same model."""
        for name, buffer in module.named_buffers() if self.size > 1 else ():
            if "running_" in name:
                self.sum(buffer).div_(self.size)

    def wrap(self, module: nn.Module, device: torch.device, share_statistics: bool) -> nn.Module:
        if self.size == 1:
            return module
        # Sharing waits for the other processes in every layer, so it is for small batches only.
        if share_statistics and device.type == "cuda":
            module = nn.SyncBatchNorm.convert_sync_batchnorm(module)
        elif share_statistics:
            for layer in module.modules():
                if type(layer) is nn.BatchNorm2d:
                    layer.__class__ = _SharedBatchNorm
        # Statistics are averaged after each epoch. Newer torch has a new name for not copying them.
        newer = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
        no_copies: dict[str, Any] = {
            "forward_sync_buffers" if newer else "broadcast_buffers": False
        }
        return DistributedDataParallel(module, gradient_as_bucket_view=True, **no_copies)


@contextmanager
def join(device: torch.device) -> Iterator[DistributedContext]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext()
        return
    # A dead peer ends the job at once; the timeout is for one that has gone silent.
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", timeout=timedelta(minutes=10)
    )
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size())
    except BaseException:
        if device.type == "cuda":  # destroying the group would wait for the others, for ever
            dist.distributed_c10d._abort_process_group()
        else:
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        values = values.clone()
        dist.all_reduce(values)
        return values

    backward = forward  # type: ignore[assignment]  # every process's loss depends on the sum


class _SharedBatchNorm(nn.BatchNorm2d):
    """torch's SyncBatchNorm refuses the CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None
        assert self.momentum is not None
        full, axes = x.float(), (0, 2, 3)
        local = [
            full.sum(axes),
            full.square().sum(axes),
            torch.full_like(self.bias, x[:, 0].numel()),
        ]
        total, squares, count = _SumOverProcesses.apply(torch.stack(local))
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        gain = self.weight * (variance + self.eps).rsqrt()
        return (full * gain[:, None, None] + (self.bias - mean * gain)[:, None, None]).to(x.dtype)
