import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import resnet18

from sentinel_cls.ingest.stage import current_cache
from sentinel_cls.model.network import Network
from sentinel_cls.train.batches import Batches
from sentinel_cls.train.hardware import set_up
from sentinel_cls.train.loop import Trainer
from sentinel_cls.train.prepare import prepare
from tests import make


@pytest.fixture(scope="session")
def photo_weights(tmp_path_factory):
    """Stands in for ImageNet's ResNet18."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(resnet18().state_dict(), path)
    return str(path)


@pytest.fixture
def trainer(project):
    """Builds a Trainer for settings of `train`, given by their short names."""

    def build(model=None, **train):
        settings = {f"train.{k}": v for k, v in train.items()} | {
            f"model.{k}": v for k, v in (model or {}).items()
        }
        config = project.config(make.TINY | settings)
        cache, hardware = current_cache(config), set_up(config.train)
        spec, state, recipe = prepare(config, cache, hardware, 1)
        batches = Batches(cache, spec, config.train, hardware)
        return Trainer(Network(spec, state), cache, batches, config.train, recipe, hardware)

    return build
