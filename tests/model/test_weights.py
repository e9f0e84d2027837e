import http.server
import threading

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import resnet18, resnet34, resnet50

from sentinel_cls.bands import ESA, RGB
from sentinel_cls.errors import ConfigError
from sentinel_cls.model import weights
from sentinel_cls.model.backbone import Backbone, with_bands


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    torch.manual_seed(0)
    model, path = resnet18(), tmp_path_factory.mktemp("w") / "model.safetensors"
    model(torch.randn(4, 3, 32, 32))  # so that BatchNorm's statistics are not the defaults
    save_file(model.state_dict(), path)
    return model.eval(), path


def test_a_grown_resnet18_gives_the_same_output(small):
    model, path = small
    grown, x = resnet34(), torch.randn(2, 3, 64, 64)
    head = {f"fc.{name}": value for name, value in model.fc.state_dict().items()}
    grown.load_state_dict(weights.load_weights(str(path)).state | head)
    torch.testing.assert_close(grown.eval()(x), model(x), rtol=0, atol=0)


def test_a_resnet34_is_loaded_as_it_is_whatever_its_wrapping(tmp_path):
    state = resnet34().state_dict()
    torch.save({"state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "w.pth")
    loaded = weights.load_weights(str(tmp_path / "w.pth"))
    assert "grown" not in loaded.name
    assert all(torch.equal(state[key], value) for key, value in loaded.state.items())


def test_filters_go_to_bands_by_name(small):
    pretrained = weights.load_weights(str(small[1]))
    rgb = pretrained.state["conv1.weight"]
    stem = with_bands(pretrained.state, pretrained.bands, ESA)["conv1.weight"]
    assert torch.equal(stem[:, [ESA.index(band) for band in RGB]], rgb)
    assert not stem[:, 4:].any() and not stem[:, 0].any()
    infrared = with_bands(pretrained.state, pretrained.bands, ("B08", "B11"))["conv1.weight"]
    torch.testing.assert_close(infrared.sum(1), rgb.sum(1))


def test_sentinel_weights_keep_their_own_bands(small, tmp_path):
    state = small[0].state_dict() | {"conv1.weight": torch.randn(64, 13, 7, 7)}
    save_file(state, tmp_path / "s2.safetensors")
    pretrained = weights.load_weights(str(tmp_path / "s2.safetensors"))
    assert torch.equal(
        with_bands(pretrained.state, pretrained.bands, ESA)["conv1.weight"], state["conv1.weight"]
    )


def test_only_the_default_falls_back(small, project, tmp_path, monkeypatch, capsys):
    """With the hub out of reach, and only the ResNet18 in its cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConfigError, match=r"resnet34.*local file"):
        weights.load_weights(None)
    repository = tmp_path / "models--timm--resnet18.a1_in1k"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "snapshots/abc/model.safetensors").symlink_to(small[1])
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    with pytest.raises(ConfigError, match="resnet34"):
        weights.load_weights(weights.DEFAULT)
    result = project.train({"model.weights": None, "train.epochs": 1})
    assert capsys.readouterr().err.count("is not available") == 1
    assert result.weights == "timm/resnet18.a1_in1k grown to ResNet34"
    assert project.mlflow.get_run(result.run_id).data.params["model.weights"] == result.weights


@pytest.mark.parametrize(
    "content", [lambda: resnet50().state_dict(), lambda: {"conv1.weight": np.zeros(3)}, lambda: [1]]
)
def test_other_files_are_refused(tmp_path, content):
    torch.save(content(), tmp_path / "w.pt")
    with pytest.raises(ConfigError, match=r"model\.weights"):
        weights.load_weights(str(tmp_path / "w.pt"))


def test_the_backbone_computes_what_torchvision_does():
    model, x = resnet18(num_classes=1), torch.randn(4, 3, 32, 32)
    model(x)
    torch.testing.assert_close(Backbone(model.state_dict()).eval()(x), model.eval()(x)[:, 0])


def test_one_reset_connection_does_not_switch_the_weights(small, tmp_path, monkeypatch):
    content, requests = small[1].read_bytes(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            if len(requests) > 1:  # the first gets no answer
                self.send_response(200)
                for header in {
                    "ETag": "e",
                    "X-Repo-Commit": "c",
                    "Content-Length": len(content),
                }.items():
                    self.send_header(*header)
                self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}" + "/{repo_id}/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        assert weights.load_weights(None).name.startswith(weights.DEFAULT)
        server.shutdown()
