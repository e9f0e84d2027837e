"""A whole model, and its file: one network or an ensemble, and perhaps a spectral model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from sentinel_cls.model.backbone import under_prefix
from sentinel_cls.model.files import read_tensors, write_tensors
from sentinel_cls.model.network import FrozenNetwork, Network, Preprocess
from sentinel_cls.model.spec import ModelSpec, damaged
from sentinel_cls.model.spectral import SpectralModel

_SPECTRAL = "spectral."


class Model(nn.Module):
    """(chips, bands, size, size) of reflectance -> uncalibrated logits: the mean of the networks',
    plus the spectral model's score."""

    def __init__(
        self, networks: Sequence[nn.Module], spectral: SpectralModel | None = None
    ) -> None:
        super().__init__()
        self.networks: Any = nn.ModuleList(networks)
        self.spectral = spectral
        self.eval()

    def forward(self, chips: Tensor) -> Tensor:
        first, *others = (network(chips) for network in self.networks)
        logits = sum(others, first) / len(self.networks)
        if self.spectral:
            preprocess = next(m for m in self.modules() if isinstance(m, Preprocess))
            logits = logits + self.spectral(preprocess.restore(preprocess(chips)))
        return logits

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def frozen(self) -> "Model":
        """The same function, faster, and no longer to be trained or saved."""
        return Model([FrozenNetwork(network) for network in self.networks], self.spectral)


def save_model(path: Path, model: Model, spec: ModelSpec) -> None:
    parts = {_prefix(member): network.tensors() for member, network in enumerate(model.networks)}
    parts[_SPECTRAL] = model.spectral.state_dict() if model.spectral else {}
    tensors = {prefix + key: t for prefix, state in parts.items() for key, t in state.items()}
    write_tensors(path, tensors, spec.to_metadata())


def load_model(path: Path) -> tuple[Model, ModelSpec]:
    try:
        state, metadata = read_tensors(path)
        spec = ModelSpec.from_metadata(metadata, path)
        first = {k: t for k, t in state.items() if not k.startswith(("member", _SPECTRAL))}
        states = [first, *(under_prefix(state, _prefix(n)) for n in range(1, spec.members))]
        spectral = under_prefix(state, _SPECTRAL)
        networks = [Network(spec, member) for member in states]
        return Model(networks, SpectralModel(spec.bands, spectral) if spectral else None), spec
    except (ValueError, KeyError, RuntimeError) as error:
        raise damaged(path, error) from error


def _prefix(member: int) -> str:
    return f"member{member}." if member else ""
