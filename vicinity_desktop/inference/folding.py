"""The fast form of a network: the same modules, with the arithmetic that changes nothing taken out."""

import copy
import itertools

import torch
from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPPPooling, SeparableConv2d
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from vicinity_desktop.inference.devices import Device
from vicinity_desktop.inference.winograd import use_winograd
from vicinity_desktop.networks.maf import MAF


class _Pooling(nn.Module):
    """Upsampling one pixel is repeating it."""

    def __init__(self, layers: ASPPPooling) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, maps: Tensor) -> Tensor:
        repeated: Tensor = self.layers(maps).expand(-1, -1, *maps.shape[2:])
        return repeated.contiguous(memory_format=torch.channels_last)


class _FarTaps(nn.Module):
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


class _Doubling(nn.Module):
    """A step of U-Net's decoder. Under a 3×3 kernel, a map whose pixels were doubled has only 2×2 different ones."""

    def __init__(self, block: UnetDecoderBlock, channels: int) -> None:
        super().__init__()
        conv, self.rest = block.conv1[0], block.conv2
        own, skipped = conv.weight[:, :channels], conv.weight[:, channels:]
        sums = torch.tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0.0]])
        self.of_map = nn.ConvTranspose2d(channels, conv.out_channels, 4, stride=2, padding=1, device="meta")
        self.of_map.weight = nn.Parameter((sums @ own @ sums.T).transpose(0, 1), requires_grad=False)
        self.of_map.bias, self.of_skip = conv.bias, conv
        conv.weight, conv.bias = nn.Parameter(skipped.clone(), requires_grad=False), None
        conv.in_channels -= channels

    def forward(self, maps: Tensor, *_: int, skip_connection: Tensor | None) -> Tensor:
        doubled = self.of_map(maps)
        if self.of_skip.in_channels:
            doubled += self.of_skip(skip_connection)
        result: Tensor = self.rest(doubled.relu_())
        return result


@torch.no_grad()
def fast_copy(plain: MAF, device: Device) -> MAF:
    """Folded, channels-last and in the device's arithmetic. Embedding and attention are cheap, and keep float32."""
    network = copy.deepcopy(plain).eval().requires_grad_(False)
    pairs, input_sides = _observe(network)
    for name, side in input_sides.items():
        _drop_taps_in_padding(network.get_submodule(name), side)
    for conv, norm in pairs:
        network.set_submodule(conv, fuse_conv_bn_eval(network.get_submodule(conv), network.get_submodule(norm)))  # type: ignore[arg-type, type-var]
        network.set_submodule(norm, nn.Identity())
    _fold_fusion(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, ASPPPooling):
            network.set_submodule(name, _Pooling(module))
        elif isinstance(module, SeparableConv2d):
            _simplify_separable(module, input_sides[f"{name}.0"], device)
        elif isinstance(module, nn.ReLU):
            module.inplace = module.inplace or name.startswith("decoder.")
    _fold_doublings(network, input_sides)
    network.to(device.target)
    for part in (network.encoder, network.fusion, network.decoder, network.head):
        part.to(dtype=device.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    use_winograd(network, device)
    return network


def _observe(network: MAF) -> tuple[list[tuple[str, str]], dict[str, int]]:
    """Run one patch, to see which BatchNorm directly follows which convolution, and each convolution's input size."""
    pairs, input_sides = [], {}
    latest: list[tuple[str, Tensor]] = []
    names = {module: name for name, module in network.named_modules()}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            input_sides[names[module]] = inputs[0].shape[-1]
            latest[:] = [(names[module], output)]
        elif latest and latest[0][1] is inputs[0]:
            pairs.append((latest[0][0], names[module]))

    # Subclasses do more than their base, and are left alone.
    hooks = [module.register_forward_hook(note) for module in names if type(module) in (nn.Conv2d, nn.BatchNorm2d)]
    size = network.design.patch_size
    features, pooled = network.encode(network.normalise(torch.zeros(1, size, size, 3, dtype=torch.uint8)))
    network.decode(features, network.embed(pooled))
    for hook in hooks:
        hook.remove()
    return pairs, input_sides


def _drop_taps_in_padding(conv: nn.Module, input_side: int) -> None:
    assert isinstance(conv, nn.Conv2d)
    if conv.kernel_size == (3, 3) and conv.padding == conv.dilation and min(conv.dilation) >= max(input_side, 2):
        conv.weight = nn.Parameter(conv.weight[..., 1:2, 1:2].clone(), requires_grad=False)
        conv.kernel_size, conv.dilation, conv.padding = (1, 1), (1, 1), (0, 0)


def _simplify_separable(layers: SeparableConv2d, input_side: int, device: Device) -> None:
    depthwise, pointwise = layers
    if depthwise.kernel_size == (1, 1):
        pointwise.weight *= depthwise.weight.view(1, -1, 1, 1)
        layers[0] = nn.Identity()
    elif 2 * depthwise.dilation[0] >= input_side and not device.is_gpu:
        layers[0] = _FarTaps(depthwise)


def _fold_doublings(network: MAF, input_sides: dict[str, int]) -> None:
    channels, side = network.embed.in_features, input_sides["fusion.of_map"]
    for name, block in list(network.named_modules()):
        if isinstance(block, UnetDecoderBlock):
            if input_sides[f"{name}.conv1.0"] == 2 * side:  # not so after an encoder that does not pad
                network.set_submodule(name, _Doubling(block, channels))
            channels, side = block.conv2[0].out_channels, input_sides[f"{name}.conv1.0"]


def _fold_fusion(network: MAF) -> None:
    fusion, norm = network.fusion, network.fusion.norm
    assert isinstance(norm, nn.BatchNorm2d) and norm.running_var is not None
    fusion.of_context.weight *= (norm.weight / (norm.running_var + norm.eps).sqrt())[:, None]
    fusion.of_map, fusion.norm = fuse_conv_bn_eval(fusion.of_map, norm), nn.Identity()
