import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import resnet18

from sentinel_cls.model.network import Network
from sentinel_cls.runtime.devices import set_up
from sentinel_cls.training.loop import Trainer
from sentinel_cls.training.prepare import prepare
from sentinel_cls.workspace.workspace import Workspace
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
        cache, hardware = (
            Workspace(config.workdir).caches.latest(config),
            set_up(config.train.device, config.train.precision, config.train.deterministic),
        )
        spec, state, recipe = prepare(config, cache, hardware, 1)
        return Trainer(Network(spec, state), cache, spec, config.train, recipe, hardware)

    return build
