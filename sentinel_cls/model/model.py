"""A whole model, and its file: one network or an ensemble, and perhaps a spectral model."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from sentinel_cls.model.backbone import under_prefix
from sentinel_cls.model.detector import Detector, make_network, mean_of_flips
from sentinel_cls.model.files import read_tensors, write_tensors
from sentinel_cls.model.network import FrozenNetwork, Preprocess
from sentinel_cls.model.spec import ModelSpec, damaged
from sentinel_cls.model.spectral import SpectralModel

_SPECTRAL = "spectral."


class Model(nn.Module):
    """(chips, bands, size, size) of reflectance -> uncalibrated logits: the mean of the networks',
    plus the spectral model's score. A detector's logit for a chip is the peak of its map."""

    def __init__(
        self,
        networks: Sequence[nn.Module],
        spectral: SpectralModel | None = None,
        views: int = 1,
    ) -> None:
        super().__init__()
        self.networks: Any = nn.ModuleList(networks)
        self.spectral, self.views = spectral, views
        self.alignment = next((m.alignment for m in self.modules() if isinstance(m, Detector)), 0)
        self.eval()

    def forward(self, chips: Tensor) -> Tensor:
        if self.alignment:
            return self.maps(chips)[:, 0].amax((1, 2))
        logits = _mean(network(chips) for network in self.networks)
        if self.spectral:
            preprocess = next(m for m in self.modules() if isinstance(m, Preprocess))
            logits = logits + self.spectral(preprocess.restore(preprocess(chips)))
        return logits

    def maps(self, images: Tensor) -> Tensor:
        """A detector's, as `peaks.Detect` says. They may run on past the right and lower edges."""
        height, width = (-side % self.alignment for side in images.shape[2:])
        return self.aligned_maps(functional.pad(images, (0, width, 0, height), "replicate"))

    def aligned_maps(self, images: Tensor) -> Tensor:
        """Each member of an ensemble takes the next mirror images."""
        return _mean(
            mean_of_flips(network, images, number * self.views, self.views)
            for number, network in enumerate(self.networks)
        )

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def frozen(self) -> "Model":
        """The same function, faster, and no longer to be trained or saved."""
        return Model(
            [FrozenNetwork(network) for network in self.networks], self.spectral, self.views
        )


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
        networks = [make_network(spec, member) for member in states]
        views = spec.detector.views if spec.detector else 1
        return Model(
            networks, SpectralModel(spec.bands, spectral) if spectral else None, views
        ), spec
    except (ValueError, KeyError, RuntimeError) as error:
        raise damaged(path, error) from error


def _prefix(member: int) -> str:
    return f"member{member}." if member else ""


def _mean(tensors: Iterable[Tensor]) -> Tensor:
    first, *others = tensors
    return sum(others, first) / (1 + len(others)) if others else first
