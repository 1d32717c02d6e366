import pytest
import torch
from torch import nn
from torch.nn import functional

from vicinity_desktop.inference.layers import Halving
from vicinity_desktop.inference.rounding import round_kernels


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("side", [2, 16])
def test_halving_is_max_pooling(dtype, side):
    torch.manual_seed(0)
    maps = torch.randn(3, 8, side, side).relu().to(dtype, memory_format=torch.channels_last)
    halved = Halving()(maps)
    assert halved.equal(functional.max_pool2d(maps, 3, stride=2, padding=1))
    assert halved.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_rounded_kernels_keep_their_sums(dtype):
    torch.manual_seed(0)
    conv = nn.Conv2d(32, 32, 3)
    conv.weight.normal_()
    exact = conv.weight.clone()
    round_kernels(conv, dtype)
    assert conv.weight.equal(conv.weight.to(dtype).float())
    carried, nearest = conv.weight - exact, exact.to(dtype) - exact
    assert carried.sum(dim=(2, 3)).std() < nearest.sum(dim=(2, 3)).std() / 10
    assert carried.std() < 2 * nearest.std()
