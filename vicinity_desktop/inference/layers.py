"""Stand-ins for parts of a trained network whose BatchNorms are folded. Each gives the same result with less work."""

import itertools
from functools import lru_cache

import torch
from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPPPooling, DeepLabV3PlusDecoder
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from torch import Tensor, nn
from torch.nn import functional

from vicinity_desktop.inference.mixing import Mixing
from vicinity_desktop.inference.packing import rectified


class Rectified(nn.Module):
    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, maps: Tensor) -> Tensor:
        return rectified(self.conv, maps)


class Residual(nn.Module):
    """A basic or bottleneck block of torchvision's ResNet. If its shortcut is plain, it overwrites its input."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        *first, self.last = (each for name, each in block.named_children() if name.startswith("conv"))
        self.first = nn.Sequential(*map(Rectified, first))
        self.shortcut = dict(block.named_children()).get("downsample", nn.Identity())

    def forward(self, maps: Tensor) -> Tensor:
        return rectified(self.last, self.first(maps), self.shortcut(maps))


class Halving(nn.Module):
    """ResNet's 3×3 max pooling of a rectified map. Such floats rank as their bits do, and integers compare faster."""

    def forward(self, maps: Tensor) -> Tensor:
        bits = maps.view(torch.int16 if maps.element_size() == 2 else torch.int32)
        for axis in (2, 3):
            lines = bits.movedim(axis, 0)
            even, odd = lines[::2], lines[1::2]
            largest = torch.maximum(even, odd)
            largest[1:].clamp_(min=odd[:-1])
            bits = largest.movedim(0, axis)
        return bits.view(maps.dtype)


class InFloat32(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([self.layer(each.float()) for each in torch.split(maps, 1)])  # one fits in the cache


class Pooling(nn.Module):
    """Upsampling one pixel is repeating it."""

    def __init__(self, layers: ASPPPooling) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, maps: Tensor) -> Tensor:
        repeated: Tensor = self.layers(maps).expand(-1, -1, *maps.shape[2:])
        return repeated.contiguous(memory_format=torch.channels_last)


class FarTaps(nn.Module):
    """A depthwise 3×3 convolution whose outer taps reach only the map's margins, and are computed only there."""

    taps: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.register_buffer("taps", conv.weight[:, 0].permute(1, 2, 0).contiguous())
        rate = conv.dilation[0]
        self._spans = [
            (slice(rate, None), slice(None, -rate)),
            (slice(None),) * 2,
            (slice(None, -rate), slice(rate, None)),
        ]

    def forward(self, maps: Tensor) -> Tensor:
        source = maps.permute(0, 2, 3, 1)
        result = source * self.taps[1, 1]
        for row, col in itertools.product(range(3), repeat=2):
            if (row, col) != (1, 1):
                (to_rows, from_rows), (to_cols, from_cols) = self._spans[row], self._spans[col]
                result[:, to_rows, to_cols].addcmul_(source[:, from_rows, from_cols], self.taps[row, col])
        return result.permute(0, 3, 1, 2)


class Doubling(nn.Module):
    """A step of U-Net's decoder. Under a 3×3 kernel, a map whose pixels were doubled has only 2×2 different ones."""

    def __init__(self, block: UnetDecoderBlock, channels: int) -> None:
        super().__init__()
        conv, self.rest = block.conv1[0], block.conv2
        own, skipped = conv.weight[:, :channels], conv.weight[:, channels:]
        sums = torch.tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0.0]])
        self.of_map = nn.ConvTranspose2d(channels, conv.out_channels, 4, stride=2, padding=1, device="meta")
        self.of_map.weight = nn.Parameter((sums @ own @ sums.T).transpose(0, 1), requires_grad=False)
        self.of_map.bias, self.of_skip = conv.bias, conv if skipped.numel() else None
        conv.weight, conv.bias = nn.Parameter(skipped.clone(), requires_grad=False), None
        conv.in_channels -= channels

    def forward(self, maps: Tensor, *_: int, skip_connection: Tensor | None) -> Tensor:
        doubled = self.of_map(maps)
        if self.of_skip is None or skip_connection is None:
            doubled.relu_()
        else:
            doubled = rectified(self.of_skip, skip_connection, doubled)
        result: Tensor = self.rest(doubled)
        return result


class Refining(nn.Module):
    """DeepLabV3+'s decoder. Its last convolution is linear, as upsampling is, so each tap is applied before that."""

    def __init__(self, decoder: DeepLabV3PlusDecoder) -> None:
        super().__init__()
        self.aspp, self.block1 = decoder.aspp, decoder.block1
        depthwise, pointwise = decoder.block2[0]
        own = pointwise.out_channels
        taps = torch.einsum("oc,cpq->pqoc", pointwise.weight[:, :own, 0, 0], depthwise.weight[:own, 0])
        bias = functional.pad(pointwise.bias, (4 * own, 4 * own))  # the middle tap counts once in every pixel
        self.of_taps = _conv(taps.reshape(-1, own, 1, 1), bias)
        self.of_skip = _conv(depthwise.weight[own:], groups=depthwise.groups - own)
        self.last = _conv(pointwise.weight[:, own:])

    def forward(self, features: list[Tensor]) -> Tensor:
        taps, skip = self.of_taps(self.aspp(features[-1])), self.of_skip(self.block1(features[2]))
        count, _, _, side = skip.shape
        down, across = _shifted_upsampling(count, taps.shape[3], side)
        summed = across(down(taps.permute(0, 2, 3, 1).reshape(-1, taps.shape[1] // 9)))
        return rectified(self.last, skip, summed.view(count, side, side, -1).permute(0, 3, 1, 2))


@lru_cache(8)
def _shifted_upsampling(count: int, small: int, large: int) -> tuple[Mixing, Mixing]:
    """The sum over the taps (p, q) of each one's map, upsampled and then shifted: first down, then across."""
    upsampling = functional.interpolate(torch.eye(small)[None], large, mode="linear", align_corners=True)[0]
    shifted, ones = functional.pad(upsampling, (1, 1)).unfold(1, 3, 1), torch.ones
    return (
        Mixing("n,x,q,yup: nyxpq -> nuxq", ones(count), ones(small), ones(3), shifted),
        Mixing("n,u,xvq: nuxq -> nuv", ones(count), ones(large), shifted),
    )


def averaging(head: nn.Conv2d, step: int) -> nn.Conv2d:
    """The convolution that gives the averages of another's result over squares of `step` pixels."""
    kernels = functional.avg_pool2d(functional.pad(head.weight, [step - 1] * 4), step, stride=1)
    conv = _conv(kernels, head.bias)
    conv.stride, conv.padding = (step, step), head.padding
    return conv


def _conv(weight: Tensor, bias: Tensor | None = None, *, groups: int = 1) -> nn.Conv2d:
    outputs, inputs, size, _ = weight.shape
    conv = nn.Conv2d(inputs * groups, outputs, size, padding=size // 2, groups=groups, device="meta")
    conv.weight = nn.Parameter(weight.clone(), requires_grad=False)
    conv.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    return conv
