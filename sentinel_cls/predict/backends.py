"""Runs a model file: chips of the model's own size and bands -> probabilities."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from sentinel_cls.errors import StoreError
from sentinel_cls.model.spec import ModelSpec, damaged, is_safetensors, prefix_checksum
from sentinel_cls.workers import cores_per_process

if TYPE_CHECKING:
    import onnxruntime


class Backend(Protocol):
    spec: ModelSpec

    def __call__(self, chips: np.ndarray) -> np.ndarray: ...


class TorchBackend:
    def __init__(self, path: Path) -> None:
        from sentinel_cls.model.store import load_model
        from sentinel_cls.train.hardware import pick_device

        network, self.spec = load_model(path)
        self.device = pick_device()
        self.network = network.to(self.device).requires_grad_(False)

    def __call__(self, chips: np.ndarray) -> np.ndarray:
        import torch

        # Full precision, so that every device and the exported file give the same answer.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            logits = self.network(torch.tensor(chips, device=self.device))
        return self.spec.probability(logits.cpu().numpy())


class OnnxBackend:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        try:
            self.session = onnx_session(content)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise damaged(path, "it is not valid ONNX") from error
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.spec = ModelSpec.from_metadata(metadata, path)
        length = metadata.get("checksum", "").partition(":")[0]
        if length.isdecimal() and prefix_checksum(content[: int(length)]) != metadata["checksum"]:
            raise damaged(path, "its graph differs from its checksum")

    def __call__(self, chips: np.ndarray) -> np.ndarray:
        return self.session.run(None, {"reflectance": chips})[0].astype(float)


def onnx_session(model: bytes) -> "onnxruntime.InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores_per_process()
    options.log_severity_level = 4
    # Idle threads would spin, and starve the thread that decodes the next chips.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def open_backend(path: Path) -> Backend:
    if is_safetensors(path):
        return TorchBackend(path)
    with path.open("rb") as file:
        if file.read(1) == b"\x08":  # ONNX begins with its version
            return OnnxBackend(path)
    raise StoreError(
        f"{path} is not a sentinel_cls model. Use a .safetensors file from train, or an .onnx "
        "file from export."
    )
