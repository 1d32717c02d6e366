"""Wide 3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3) (Lavin and Gray 2016).

It is for float32 on a CPU. In 16 bits its transforms would lose too many digits.
"""

from functools import cache

import torch
from torch import Tensor, nn

from vicinity_desktop.inference.devices import Device

_NARROWEST = 64
_OF_INPUT = torch.tensor(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1.0],
    ]
)
_OF_KERNEL = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24.0]]) / 24
_OF_OUTPUT = torch.tensor([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1.0]])


class WinogradConv(nn.Conv2d):
    """Shares a convolution's parameters, and works as that does wherever the transforms would not pay."""

    def __init__(self, conv: nn.Conv2d) -> None:
        step = conv.dilation[0]
        super().__init__(conv.in_channels, conv.out_channels, 3, padding=step, dilation=step, device="meta")
        self.weight, self.bias = conv.weight, conv.bias
        self._fixed_kernels = None if conv.weight.requires_grad else self._kernels()

    def _kernels(self) -> Tensor:
        taps = self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        return (torch.kron(_OF_KERNEL, _OF_KERNEL) @ taps).view(6, 6, self.out_channels, self.in_channels).mT

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, side = maps.shape
        step = self.dilation[0]
        # The transforms cost in proportion to the side and the channels, and the saving to the channels squared.
        if height != side or side % (4 * step) or _width(self) < 2 * side:
            return super().forward(maps)
        spread, halves = _spread(side, step), []
        rows = maps.permute(0, 2, 3, 1).reshape(count, side, side * channels)
        # A sixth at a time stays in the cache.
        for down, kernels in enumerate(self._kernels() if self._fixed_kernels is None else self._fixed_kernels):
            bands = torch.bmm(spread[:, down].expand(count, -1, -1), rows).view(-1, side, channels)
            tiles = torch.bmm(spread.view(-1, side).expand(len(bands), -1, -1), bands).view(-1, 6, channels)
            halves.append(_OF_OUTPUT @ torch.bmm(tiles.transpose(0, 1), kernels).view(6, -1))
        axis = side // (4 * step), step
        tiled = (_OF_OUTPUT @ torch.stack(halves).view(6, -1)).view(4, 4, count, *axis, *axis, -1)
        result = tiled.permute(2, 3, 0, 4, 5, 1, 6, 7).reshape(count, side, side, -1)
        return (result if self.bias is None else result.add_(self.bias)).permute(0, 3, 1, 2)


@cache
@torch.inference_mode(False)
def _spread(side: int, step: int) -> Tensor:
    """Tiles × 6 × side. It pads an axis, cuts it into tiles of every `step`th sample, and transforms them."""
    spread = torch.zeros(side // 4, 6, side + 2 * step)
    for tile in range(side // 4):
        start = tile // step * 4 * step + tile % step
        spread[tile, :, start : start + 6 * step : step] = _OF_INPUT
    return spread[..., step:-step].contiguous()


def _width(conv: nn.Conv2d) -> float:
    return conv.in_channels * conv.out_channels / (conv.in_channels + conv.out_channels)


def use_winograd(network: nn.Module, device: Device) -> None:
    """Swap the convolutions that can gain on this device. The network's parameters and their names stay."""
    if device.is_gpu or device.dtype != torch.float32:
        return
    for name, conv in list(network.named_modules()):
        if type(conv) is nn.Conv2d and _width(conv) >= _NARROWEST and conv.dilation[0] in (1, 2, 4):
            form = conv.kernel_size, conv.stride, conv.groups, conv.padding, conv.padding_mode
            if form == ((3, 3), (1, 1), 1, (conv.dilation[0],) * 2, "zeros") and conv.padding == conv.dilation:
                network.set_submodule(name, WinogradConv(conv))
