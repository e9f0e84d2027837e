"""A replayed step equals an ordinary one. Without a GPU, a recorder of operators is the graph."""

from contextlib import contextmanager, nullcontext
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sentinel_cls.errors import ConfigError

CASES = [
    {},
    {"optimizer": "sgd", "schedule": "cosine"},
    {"precision": "fp16", "clip": 0.05, "accumulate": 2},
]


class Recording(TorchDispatchMode):
    """Like a CUDA graph: capturing changes no tensor, Python's numbers are fixed at the capture,
    nothing may be read back, and a replay works on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "it reads a value back"
        given = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        if operator._schema.is_mutable or "batch_norm" in str(operator):
            self.before += [(tensor, tensor.clone()) for tensor in given]
        result = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    @contextmanager
    def capture(self, **_):
        with self:
            yield
        for tensor, value in reversed(self.before):
            if not tensor.is_contiguous() and 0 in tensor.stride():
                continue
            tensor.data.copy_(value)

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            if "profiler" in str(operator):
                continue
            args, kwargs = tree_map_only(torch.Tensor, lambda t: t.data, (args, kwargs))
            fresh = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@pytest.fixture
def graphs_on_the_cpu(monkeypatch):
    made, stream = [], SimpleNamespace(wait_stream=lambda _: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: made.append(Recording()) or made[-1])
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **_: graph.capture())
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda: stream)
    monkeypatch.setattr("sentinel_cls.training.step._can_use_graph", lambda s, *_: s.cuda_graphs)
    return made


def course(trainer, **settings):
    built = trainer({"stages": 1}, batch_size=8, lr=1e-3, **settings)
    return torch.stack(list(islice(built.steps(), 7))), built.network.tensors()


@pytest.mark.parametrize("settings", CASES)
def test_a_replayed_step_follows_the_schedule(trainer, graphs_on_the_cpu, settings):
    replayed, ordinary = (course(trainer, cuda_graphs=on, **settings) for on in (True, False))
    assert len(graphs_on_the_cpu) == 1
    tolerance = 2e-3 if "precision" in settings else 1e-5
    torch.testing.assert_close(replayed, ordinary, atol=tolerance, rtol=tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", CASES)
def test_on_the_gpu(trainer, settings):
    settings = settings | {"device": "cuda", "deterministic": True}
    replayed, ordinary = (course(trainer, cuda_graphs=on, **settings) for on in (True, False))
    torch.testing.assert_close(replayed, ordinary, atol=5e-3, rtol=5e-3)


def test_asking_for_graphs_where_there_are_none(trainer):
    with pytest.raises(ConfigError, match="other than CUDA"):
        trainer(cuda_graphs=True)
