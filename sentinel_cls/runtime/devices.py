"""The device, its number format, and the switches that make it fast."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from sentinel_cls.errors import ConfigError
from sentinel_cls.runtime.console import log

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision to compute in there."""

    device: torch.device
    precision: str

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[self.precision] if mixed else None, mixed)

    def scaler(self) -> torch.amp.GradScaler:
        # Lower than torch's 65536, which would spend the first steps of a short run overflowing.
        return torch.amp.GradScaler(self.device.type, 2.0**10, enabled=self.precision == "fp16")

    def free_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0]
        return psutil.virtual_memory().available // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def pick_device(wanted: str = "auto") -> torch.device:
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    if wanted == "auto":
        wanted = "cuda" if available["cuda"] else "cpu"
    if not available[wanted]:
        raise ConfigError(f"train.device: torch finds no {wanted} device here. Use auto or cpu.")
    if wanted != "cuda":
        return torch.device(wanted)
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > count:
        raise ConfigError(
            f"train.processes: there are only {count} GPUs. Use one process for each."
        )
    return torch.device("cuda", index)


def fastest_precision(device: torch.device) -> str:
    """Half precision without instructions for it is emulated, and many times slower."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return "fp32"
    native = torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "fp32"


def set_up(device_name: str, precision: str, deterministic: bool) -> Hardware:
    device = pick_device(device_name)
    fastest = fastest_precision(device)
    precision = fastest if precision == "auto" else precision
    if device.type == "cpu" and precision not in ("fp32", fastest):
        log.warning(f"train.precision={precision} is slow on this CPU; auto would use {fastest}")
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic or torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(deterministic)
    torch.backends.cudnn.benchmark = not deterministic
    torch.backends.cudnn.allow_tf32 = True
    if device.type == "cuda":
        torch.cuda.set_device(device)
    keep_freed_memory()
    return Hardware(device, precision)


def keep_freed_memory() -> None:
    """glibc hands each large block back to the system, and then faults it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)  # the most it accepts
