import pytest
import torch
from torch import nn

from vicinity_desktop.inference.devices import cpu
from vicinity_desktop.inference.packing import pack_convolutions
from vicinity_desktop.inference.winograd import FixedWinograd, WinogradConv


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


@pytest.mark.parametrize(("side", "dilation", "bias"), [(4, 1, True), (32, 1, False), (16, 2, True), (24, 3, True)])
@torch.no_grad()
def test_the_packed_form_matches_for_batches_of_any_size_in_any_order(side, dilation, bias):
    torch.manual_seed(0)
    direct = nn.Conv2d(64, 48, 3, padding=dilation, dilation=dilation, bias=bias)
    fixed = FixedWinograd(direct)
    pack_convolutions(fixed, cpu(float32=True))
    maps = torch.randn(5, 64, side, side)
    for count in (1, 5, 2):
        torch.testing.assert_close(fixed(maps[:count]), direct(maps[:count]), rtol=0, atol=2e-4)


@pytest.mark.parametrize("dilation", [1, 2])
@torch.no_grad()
def test_bfloat16_stays_close(dilation):
    torch.manual_seed(0)
    direct, maps = nn.Conv2d(64, 48, 3, padding=dilation, dilation=dilation), torch.rand(2, 64, 16, 16)
    expected, actual = direct(maps), FixedWinograd(direct).bfloat16()(maps.bfloat16())
    assert (actual - expected).std() < 0.015 * expected.std()
