"""Initial weights: fetched, checked, grown from a ResNet18, and fitted to the bands in use."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import resnet34

from sentinel_cls import console
from sentinel_cls.errors import ConfigError, some
from sentinel_cls.imagery.bands import ESA, L2A, RGB
from sentinel_cls.model.network import STAGES
from sentinel_cls.model.spec import is_safetensors

DEFAULT = "timm/resnet34.a1_in1k"
FALLBACK = "timm/resnet18.a1_in1k"
RANDOM = "random"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")

State = dict[str, Tensor]


@dataclass(frozen=True)
class Pretrained:
    state: State  # of a whole ResNet34, without its head
    bands: tuple[str, ...]  # what its first convolution was trained on
    name: str
    from_photos: bool = False  # as opposed to satellite imagery, or nothing


def load_weights(name: str | None) -> Pretrained:
    if name == RANDOM:
        state = resnet34(zero_init_residual=True).state_dict()
        return Pretrained({k: v for k, v in state.items() if not k.startswith("fc.")}, RGB, RANDOM)
    if name:
        return _read(_locate(name), name)
    try:
        name, path = DEFAULT, _locate(DEFAULT)
    except ConfigError as error:
        try:
            name, path = FALLBACK, _locate(FALLBACK)
        except ConfigError:
            raise error from None
        console.say(f"{DEFAULT} is not available: growing it from {FALLBACK} instead")
    return _read(path, name)


def _locate(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    match = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::(.+))?", name)
    if not match or match[1].endswith(_FILE_SUFFIXES):
        raise ConfigError(
            f"model.weights: there is no file {name}. Give a file, a hub name such as {DEFAULT}, "
            "owner/name:file for one file on the hub, or random."
        )
    files = [match[2]] if match[2] else ["model.safetensors", "pytorch_model.bin"]
    return _from_hub(match[1], files)


def _from_hub(repository: str, files: list[str]) -> Path:
    """The first of `files` that it has. The network is used only if none is on disk."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

    for file in files:
        if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
            return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for file in files:
        try:
            # The download would try for half a minute to reach a hub that is not there.
            with suppress(HfHubHTTPError):
                url = hub.hf_hub_url(repository, file)
                hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            return Path(hub.hf_hub_download(repository, file))
        except Exception as error:  # the hub's client raises its own errors and its transport's
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            if not isinstance(error, RemoteEntryNotFoundError):
                break
    raise ConfigError(
        f"model.weights: cannot get {repository} from the Hugging Face hub ({cause}). Check the "
        "name and the connection, or set model.weights to a local file."
    )


def _read(path: Path, name: str) -> Pretrained:
    metadata: dict[str, str] = {}
    try:
        if is_safetensors(path):
            found = load_file(path)
            with safe_open(path, "pt") as opened:
                metadata = opened.metadata() or {}
        else:
            found = torch.load(path, map_location="cpu", weights_only=True)
            found = found.get("state_dict", found.get("model", found))
        stem = min((key for key in found if key.endswith("conv1.weight")), key=len)
    except Exception as error:  # torch raises all sorts for a file that is not its own
        raise ConfigError(
            f"model.weights: {name} holds no ResNet weights that can be read without running "
            "its code. Use a safetensors file, or a state dict saved by torch.save."
        ) from error
    prefix = stem.removesuffix("conv1.weight")
    state = {
        key.removeprefix(prefix): value for key, value in found.items() if key.startswith(prefix)
    }
    grown = "layer1.2.conv1.weight" not in state
    channels = state["conv1.weight"].shape[1]
    bands = (
        tuple(metadata["bands"].split(",")) if "bands" in metadata else _stem_bands(channels, name)
    )
    return Pretrained(
        _as_resnet34(state, name),
        bands,
        name + " grown to ResNet34" * grown,
        channels == 3 and "bands" not in metadata,
    )


def _stem_bands(channels: int, name: str) -> tuple[str, ...]:
    known: dict[int, tuple[str, ...]] = {3: RGB, 12: L2A, 13: ESA}
    if channels not in known:
        raise ConfigError(
            f"model.weights: {name} takes {channels} bands, and does not say which. "
            "Use weights for RGB, for the 12 bands of L2A, or for all 13."
        )
    if channels > 3:
        console.say(f"{name} takes {channels} bands: assumed {' '.join(known[channels])}")
    return known[channels]


def _as_resnet34(state: Mapping[str, Tensor], name: str) -> State:
    """Check the weights against torchvision's, and grow a ResNet18 without changing its output."""
    with torch.device("meta"):
        wanted = resnet34().state_dict()
    whole, wrong = {}, [key for key in state if key.startswith("layer") and key not in wanted]
    is_resnet18 = not any(re.match(r"layer\d\.[2-9]", key) for key in state)
    for key, like in wanted.items():
        extra = is_resnet18 and re.match(r"layer\d\.[2-9]", key)
        source = re.sub(r"^(layer\d)\.\d", r"\1.1", key) if extra else key
        if key.endswith("num_batches_tracked"):
            whole[key] = torch.tensor(0)
        elif key.startswith("fc."):
            continue
        elif source not in state or (key != "conv1.weight" and state[source].shape != like.shape):
            wrong.append(key)
        else:
            # An added block starts as the identity; its neighbour's filters give it a head start.
            silent = extra and key.endswith(("bn2.weight", "bn2.bias"))
            whole[key] = torch.zeros(like.shape) if silent else state[source].float().clone()
    if wrong:
        raise ConfigError(
            f"model.weights: {name} is no ResNet34 or ResNet18 in torchvision's layout; these "
            f"tensors are missing or differ: {some(wrong, 3)}. Use weights of one of those two."
        )
    return whole


def initial_state(pretrained: Pretrained, bands: Sequence[str], stages: int) -> State:
    """Weights for these bands and stages, with a head that says nothing yet."""
    dropped = STAGES[stages:]
    state = {key: value for key, value in pretrained.state.items() if not key.startswith(dropped)}
    width = len(state[f"{STAGES[stages - 1]}.0.bn2.weight"])
    return state | {
        "conv1.weight": _stem(state["conv1.weight"], pretrained.bands, bands),
        "fc.weight": torch.zeros(1, width),
        "fc.bias": torch.zeros(1),
    }


def silence_last_stage(state: State) -> State:
    """Start the fourth stage as a plain projection of the third.

    Its ImageNet features are dog breeds and car parts, and on small chips they do more harm than
    good. Its filters stay, and return as far as training finds a use for them.
    """
    silent = [key for key in state if re.fullmatch(r"layer4\.\d\.bn2\.(weight|bias)", key)]
    shortcut = {
        "layer4.0.downsample.1.weight": torch.ones(512),
        "layer4.0.downsample.1.bias": torch.zeros(512),
    }
    return state | {key: torch.zeros(512) for key in silent} | (shortcut if silent else {})


def _stem(filters: Tensor, trained_on: Sequence[str], bands: Sequence[str]) -> Tensor:
    """Each band gets the filters of its name, and a new band starts silent.

    Filters whose band is absent go to a stand-in, so that the layers above see what they expect.
    """
    stem = filters.new_zeros(len(filters), len(bands), *filters.shape[2:])
    unused = [band for band in bands if band not in trained_on]
    for place, band in enumerate(trained_on):
        if band not in bands:
            wavelength = ESA.index(band)
            band = min(unused or bands, key=lambda other: abs(ESA.index(other) - wavelength))
            unused = [other for other in unused if other != band]
        stem[:, bands.index(band)] += filters[:, place]
    return stem
