"""Structural pruning: whole blocks go first, then whole channels, to leave a smaller ResNet."""

import copy
import warnings

import torch
from torch import Tensor, nn

from sentinel_cls.export.thinning import WIDTH_STEP, thin
from sentinel_cls.model.network import STAGES, Network, is_silent

# Parts of the cut, in the exponent. A third falls inside the blocks, where it can be made up for.
_INNER_PART = 1 / 3
# Blocks take most of the rest: a block can go at little cost because its shortcut remains, while
# the loss of a shortcut's channel is felt by every layer after it.
_BLOCKS_PART = 0.8
_WEIGHTS_PART = 1.4  # weights shrink faster than arithmetic: to a seventh, for a quarter


def multiply_adds(network: Network, chip: Tensor) -> int:
    return sum(c.weight.numel() * cells for c, cells in _convolutions(network, chip).items())


def _convolutions(network: Network, chip: Tensor) -> dict[nn.Conv2d, int]:
    """Each convolution's count of output cells."""
    found = {}

    def note(layer: nn.Conv2d, _: object, out: Tensor) -> None:
        found[layer] = out[0, 0].numel()

    hooks = [m.register_forward_hook(note) for m in network.modules() if isinstance(m, nn.Conv2d)]
    with torch.no_grad():
        network(chip[:1])
    for hook in hooks:
        hook.remove()
    return found


def prune(original: Network, chips: Tensor, share: float) -> Network:
    """A copy with about `share` of its arithmetic removed. `chips` show what matters to it."""
    network = copy.deepcopy(original).eval().requires_grad_()
    whole, keep = multiply_adds(network, chips), (1 - share) ** (1 - _INNER_PART)
    with torch.no_grad():
        logits = network(chips)
    _remove_blocks(network, chips, logits, whole * keep**_BLOCKS_PART)
    weights = original.size * keep**_WEIGHTS_PART
    _narrow(network, chips, _widest_within(network, chips, whole * keep, weights))
    with torch.no_grad():
        x = _stem(network, chips)
        for _, block in network.blocks():
            thin(block, x, (1 - share) ** _INNER_PART)
            x = block(x)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _stem(network: Network, chips: Tensor) -> Tensor:
    resnet = network.resnet
    return resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(network.preprocess(chips)))))


@torch.no_grad()
def _remove_blocks(network: Network, chips: Tensor, logits: Tensor, budget: float) -> None:
    """One at a time, the block whose absence changes the logits least."""
    resnet, stem = network.resnet, _stem(network, chips)
    while multiply_adds(network, chips) > budget:
        blocks = [block for _, block in network.blocks()]
        # A stage's first block stays: it changes the size and the width.
        optional = [block for name in STAGES for block in getattr(resnet, name)[1:]]
        if not optional:
            return
        harm = {block: 0.0 for block in optional if is_silent(block)}
        x = stem
        for place, block in enumerate([] if harm else blocks):
            if block in optional:
                without = resnet.fc(nn.Sequential(*blocks[place + 1 :])(x).mean((2, 3)))[:, 0]
                harm[block] = float((without - logits).var())  # a mere shift is soon mended
            x = block(x)
        # Several at once while there is far to go, since each ranking costs many passes.
        far = multiply_adds(network, chips) / budget
        gone = sorted(harm, key=harm.__getitem__)[: max(1, int(4 * (far - 1)))]
        for name in STAGES:
            setattr(
                resnet, name, nn.Sequential(*(b for b in getattr(resnet, name) if b not in gone))
            )


def _widest_within(network: Network, chips: Tensor, arithmetic: float, weights: float) -> int:
    """One cap on every layer's width. It spares the narrow early layers, whose filters all
    count, and cuts the wide late ones, which hold most of the weights."""
    layers = _convolutions(network, chips)

    def fits(width: int) -> bool:
        sizes = [
            min(c.in_channels, width) * min(c.out_channels, width) * c.kernel_size[0] ** 2
            for c in layers
        ]
        cost = sum(size * cells for size, cells in zip(sizes, layers.values(), strict=True))
        return cost <= arithmetic and sum(sizes) <= weights

    return next(filter(fits, range(512, WIDTH_STEP, -WIDTH_STEP)), WIDTH_STEP)


def _narrow(network: Network, chips: Tensor, width: int) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import torch_pruning

    resnet, inputs = network.resnet, network.preprocess(chips)
    graph = torch_pruning.DependencyGraph().build_dependency(resnet, example_inputs=inputs[:1])
    importance = _channel_importance(resnet, inputs)
    cuts = []
    for group in graph.get_all_groups(ignored_layers=[resnet.fc], root_module_types=[nn.Conv2d]):
        root = group[0].dep.target.module
        if root.out_channels > width:
            tied = [item.dep.target.module for item in group]
            merit = torch.stack([importance[m] for m in tied if m in importance]).sum(0)
            cuts.append((root, merit.argsort()[: root.out_channels - width].tolist()))
    for root, channels in cuts:
        graph.get_pruning_group(root, torch_pruning.prune_conv_out_channels, channels).prune()
    resnet.zero_grad()


def _channel_importance(resnet: nn.Module, inputs: Tensor) -> dict[nn.Module, Tensor]:
    """How much the logits would change without each BatchNorm channel, to first order."""
    importance: dict[nn.Module, Tensor] = {}
    outputs: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, _: object, out: Tensor) -> Tensor:
        outputs[layer] = out
        return out.clone()  # the block goes on in place

    hooks = [
        m.register_forward_hook(note) for m in resnet.modules() if isinstance(m, nn.BatchNorm2d)
    ]
    for part in inputs.split(16):
        gradients = torch.autograd.grad(resnet(part).sum(), list(outputs.values()))
        for (layer, out), gradient in zip(outputs.items(), gradients, strict=True):
            effect = (out.detach() * gradient).sum((2, 3)).abs().sum(0)
            importance[layer] = importance.get(layer, 0) + effect
    for hook in hooks:
        hook.remove()
    return importance
