"""Weights rounded to 16 bits so that their errors cancel.

Neighbouring pixels are alike, so it is the sum of a kernel's errors that shifts its result, and in the same direction
all over the slide. That changes several times more labels than the rounding of the maps does.
"""

import torch
from torch import Tensor, nn


def round_kernels(network: nn.Module, dtype: torch.dtype) -> None:
    """In place. The weights keep their type, and take values that `dtype` can hold."""
    for conv in network.modules():
        if type(conv) is nn.Conv2d and conv.kernel_size != (1, 1) and conv.weight.dtype != dtype:
            conv.weight.copy_(_carried(conv.weight.flatten(2), dtype).view(conv.weight.shape))


def _carried(taps: Tensor, dtype: torch.dtype) -> Tensor:
    """Each tap passes its error on to the next smaller one, which has finer steps."""
    order = taps.abs().argsort(dim=-1, descending=True)
    ranked, error = taps.gather(-1, order), torch.zeros(())
    for tap in ranked.unbind(-1):
        exact = tap + error
        error = exact - tap.copy_(exact.to(dtype))
    return taps.scatter(-1, order, ranked)
