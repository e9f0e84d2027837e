"""Pretrained weights: found, fetched and checked, with the bands that they were trained on."""

import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from sentinel_cls.bands import ESA, L2A, RGB
from sentinel_cls.errors import ConfigError
from sentinel_cls.model.backbone import (
    ARCHITECTURES,
    STEM_WEIGHT,
    State,
    find_in_checkpoint,
    grown,
    random_state,
)
from sentinel_cls.model.spec import is_safetensors
from sentinel_cls.runtime.console import log

DEFAULT = "timm/resnet34.a1_in1k"
FALLBACK = "timm/resnet18.a1_in1k"
RANDOM = "random"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")

_HUB_ATTEMPTS = 3


@dataclass(frozen=True)
class Pretrained:
    """A backbone's tensors, and what they expect."""

    state: State  # of a whole ResNet34, without its head
    bands: tuple[str, ...]  # what its first convolution was trained on
    name: str
    from_photos: bool = False  # as opposed to satellite imagery, or nothing


def load_weights(name: str | None) -> Pretrained:
    if name == RANDOM:
        return Pretrained(random_state("resnet34"), RGB, RANDOM)
    if name:
        return _read(_locate(name), name)
    try:
        name, path = DEFAULT, _locate(DEFAULT)
    except ConfigError as error:
        try:
            name, path = FALLBACK, _locate(FALLBACK)
        except ConfigError:
            raise error from None
        log.info(f"{DEFAULT} is not available: growing it from {FALLBACK} instead")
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
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for file in files:
        if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
            return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for file in files:
        try:
            _require_hub(hub.hf_hub_url(repository, file))
            return Path(hub.hf_hub_download(repository, file))
        except Exception as error:  # the hub's client raises its own errors and its transport's
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            if not isinstance(error, RemoteEntryNotFoundError):
                break
    raise ConfigError(
        f"model.weights: cannot get {repository} from the Hugging Face hub ({cause}). Check the "
        "name and the connection, or set model.weights to a local file."
    )


def _require_hub(url: str) -> None:
    """Raise if the hub does not answer at all: the download would try for half a minute."""
    import huggingface_hub as hub

    for attempt in range(1, _HUB_ATTEMPTS + 1):
        try:
            with suppress(hub.errors.HfHubHTTPError):
                hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            return
        except Exception:  # its transport's errors, such as a reset connection
            if attempt == _HUB_ATTEMPTS or hub.constants.HF_HUB_OFFLINE:
                raise
            time.sleep(0.2 * attempt)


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
        state, architecture = find_in_checkpoint(found)
    except Exception as error:  # torch raises all sorts for a file that is not its own
        raise ConfigError(
            f"model.weights: {name} holds no {' or '.join(ARCHITECTURES)} in torchvision's layout "
            "that can be read without running its code. Use a safetensors file, or a state dict "
            "saved by torch.save."
        ) from error
    channels = state[STEM_WEIGHT].shape[1]
    bands = (
        tuple(metadata["bands"].split(",")) if "bands" in metadata else _stem_bands(channels, name)
    )
    return Pretrained(
        grown(state, "resnet34"),
        bands,
        name if architecture == "resnet34" else f"{name} grown to ResNet34",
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
        log.info(f"{name} takes {channels} bands: assumed {' '.join(known[channels])}")
    return known[channels]
