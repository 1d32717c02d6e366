"""Wide 3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3) (Lavin and Gray 2016).

They are for a CPU. The polynomials are taken at 0, ±1/2, ±3/2 and infinity, where rounding errors grow half as much as
at the usual points, and bfloat16 holds the input's transform exactly.
"""

from collections.abc import Callable
from functools import lru_cache
from statistics import harmonic_mean

import torch
from torch import Tensor, nn

from vicinity_desktop.inference.mixing import Mixing

NARROWEST = 40
"""The fewest channels at which they beat the direct convolution in float32."""
_POINTS, _TILES_A_CHANNEL = 36, 2
_PLACES = torch.tensor([0, 0.5, -0.5, 1.5, -1.5], dtype=torch.float64)


def _powers(count: int) -> Tensor:
    """From a polynomial's coefficients to its values. At infinity that is the last coefficient."""
    return torch.cat([torch.vander(_PLACES, count, increasing=True), torch.eye(count)[-1:]])


_SCALES = torch.tensor([9 / 16, -1, -1, 9, 9, 1])[:, None]
_OF_INPUT = (torch.linalg.inv(_powers(6)).T * _SCALES).round(decimals=6).float()
_OF_KERNEL, _OF_OUTPUT = (_powers(3) / _SCALES).float(), _powers(4).T.float()


class WinogradConv(nn.Conv2d):
    """For training. It shares a convolution's parameters, and works as that does on maps that do not tile."""

    def __init__(self, conv: nn.Conv2d) -> None:
        step = conv.dilation[0]
        super().__init__(conv.in_channels, conv.out_channels, 3, padding=step, dilation=step, device="meta")
        self.weight, self.bias = conv.weight, conv.bias

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2] != maps.shape[3] or not can_tile(self, maps.shape[3]):
            return super().forward(maps)
        kernels = _transformed(self.weight.transpose(0, 1))

        def multiply(tiles: Tensor) -> Tensor:
            return torch.bmm(tiles.view(_POINTS, -1, self.in_channels), kernels)

        result = _convolve(maps, self.dilation[0], multiply, "pqnij")
        return result if self.bias is None else result + self.bias[:, None, None]


class FixedWinograd(WinogradConv):
    """For inference, on maps that tile. The products are a grouped convolution, whose weights can be packed."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv)
        kernels = _transformed(conv.weight).view(-1, conv.in_channels, 1, 1)
        self.product = nn.Conv2d(_POINTS * self.in_channels, len(kernels), 1, groups=_POINTS, device="meta")
        even = torch.linalg.pinv(_OF_OUTPUT).sum(dim=1)  # products that give one in every pixel of a tile
        bias = torch.kron(torch.kron(even, even), torch.zeros(conv.out_channels) if conv.bias is None else conv.bias)
        self.product.weight, self.product.bias = (nn.Parameter(each, False) for each in (kernels, bias))

    def forward(self, maps: Tensor) -> Tensor:
        def multiply(tiles: Tensor) -> Tensor:
            products: Tensor = self.product(tiles.view(1, -1, 1, _POINTS * self.in_channels).permute(0, 3, 1, 2))
            return products.permute(0, 2, 3, 1)

        return _convolve(maps, self.dilation[0], multiply, "nijpq")


def can_tile(conv: nn.Conv2d, side: int) -> bool:
    return not side % (4 * conv.dilation[0])


def gains(conv: nn.Module, narrowest: float) -> bool:
    """The transforms cost in proportion to the channels, and the saving grows with their square."""
    return (
        type(conv) is nn.Conv2d
        and (conv.kernel_size, conv.stride, conv.groups, conv.padding_mode) == ((3, 3), (1, 1), 1, "zeros")
        and conv.padding == conv.dilation == (conv.dilation[0],) * 2
        and harmonic_mean([conv.in_channels, conv.out_channels]) >= narrowest
    )


def _transformed(weight: Tensor) -> Tensor:
    """With an axis of points first, in place of the 3×3 taps last."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (torch.kron(_OF_KERNEL, _OF_KERNEL) @ taps).view(_POINTS, *weight.shape[:2])


def _convolve(maps: Tensor, step: int, multiply: Callable[[Tensor], Tensor], order: str) -> Tensor:
    """`multiply` works on rows of channels, in this `order` of map n, tile (i, j) and point (p, q)."""
    _, channels, _, side = maps.shape
    results = []
    # Narrow maps go a few at a time, to stay in the cache. Wide ones need many tiles to pay for reading the kernels.
    for some in torch.split(maps.permute(0, 2, 3, 1), max(1, _TILES_A_CHANNEL * channels // (side // 4) ** 2)):
        spread, gather = _transforms(len(some), side, step, order)
        tiles = spread(some.reshape(-1, channels))
        results.append(gather(multiply(tiles).reshape(len(tiles), -1)).view(len(some), side, side, -1))
    return (torch.cat(results) if len(results) > 1 else results[0]).permute(0, 3, 1, 2)


@lru_cache(64)
@torch.inference_mode(False)
def _transforms(count: int, side: int, step: int, order: str) -> tuple[Mixing, Mixing]:
    """From pixels to transformed tiles of every `step`th pixel, with the padding; and from their products back."""
    spread, gather = torch.zeros(side // 4, 6, side + 2 * step), torch.zeros(side // 4, 6, side)
    for tile in range(side // 4):
        start = tile // step * 4 * step + tile % step
        spread[tile, :, start : start + 6 * step : step] = _OF_INPUT
        gather[tile, :, start : start + 4 * step : step] = _OF_OUTPUT.T
    spread, each = spread[..., step:-step], torch.ones(count)
    return (
        Mixing(f"n,ipy,jqx: nyx -> {order}", each, spread, spread),
        Mixing(f"n,ipy,jqx: {order} -> nyx", each, gather, gather),
    )


def train_with_winograd(network: nn.Module) -> None:
    """Swap the convolutions that gain. The network's parameters and their names stay."""
    for name, conv in list(network.named_modules()):
        if gains(conv, NARROWEST):
            network.set_submodule(name, WinogradConv(conv))
