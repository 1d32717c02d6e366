import pytest
import torch
from torch import nn

from vicinity_desktop.inference.winograd import WinogradConv


@pytest.mark.parametrize(("side", "dilation"), [(4, 1), (16, 1), (16, 2), (32, 4), (10, 1)])
def test_values_and_gradients_match_the_direct_convolution(side, dilation):
    torch.manual_seed(0)
    direct = nn.Conv2d(128, 160, 3, padding=dilation, dilation=dilation)
    maps, results = torch.randn(2, 128, side, side, requires_grad=True), []
    for conv in (direct, WinogradConv(direct)):
        output = conv(maps)
        results.append((output, *torch.autograd.grad(output.square().mean(), (maps, direct.weight, direct.bias))))
    for expected, actual in zip(*results, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
