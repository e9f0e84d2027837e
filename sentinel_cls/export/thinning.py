"""Removes channels inside residual blocks, and lets those that stay stand in for them."""

import torch
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

WIDTH_STEP = 16  # INT8 kernels work on 16 channels at a time


@torch.no_grad()
def thin(block: BasicBlock, inputs: Tensor, share: float) -> None:
    """Keep about `share` of the channels between the block's two convolutions."""
    width = block.conv1.out_channels
    count = WIDTH_STEP * max(1, round(share * width / WIDTH_STEP))
    if count >= width:
        return
    hidden = block.bn1(block.conv1(inputs)).relu().movedim(1, 0).flatten(1).double()
    mean, covariance = hidden.mean(1), torch.cov(hidden)
    ridge = 1e-4 * float(covariance.diag().mean()) + 1e-12
    weight = block.conv2.weight.double()
    gain = block.bn2.weight * (block.bn2.running_var + block.bn2.eps).rsqrt()
    effect = (weight * gain.view(-1, 1, 1, 1)).movedim(1, 0).flatten(1)
    kept = _most_telling(covariance, effect @ effect.T, count, ridge)

    # Each channel is regressed on the kept ones, and the second convolution absorbs the fit.
    among_kept = covariance[kept][:, kept] + ridge * torch.eye(count)
    fit = torch.linalg.solve(among_kept, covariance[kept]).T
    block.bn2.running_mean -= (weight.sum((2, 3)) @ (mean - fit @ mean[kept])).float()
    block.conv2.weight = nn.Parameter(torch.einsum("ochw,ck->okhw", weight, fit).float())
    block.conv1.weight = nn.Parameter(block.conv1.weight[kept])
    norm = nn.BatchNorm2d(count).eval()
    norm.load_state_dict({k: v[kept] if v.ndim else v for k, v in block.bn1.state_dict().items()})
    block.bn1, block.conv1.out_channels, block.conv2.in_channels = norm, count, count


def _most_telling(covariance: Tensor, cost: Tensor, count: int, ridge: float) -> list[int]:
    """One at a time, the channel that explains most of what is left, weighed by `cost`."""
    left, kept = covariance.clone(), list[int]()
    for _ in range(count):
        merit = ((cost @ left) * left).sum(0) / (left.diag() + ridge)
        merit[kept] = -1
        best = int(merit.argmax())
        kept.append(best)
        left -= torch.outer(left[best], left[best]) / (left[best, best] + ridge)
    return sorted(kept)
