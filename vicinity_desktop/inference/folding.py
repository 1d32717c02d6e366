"""The fast form of a network: the same modules, with the arithmetic that changes nothing taken out."""

import copy
import math
from dataclasses import replace

import torch
from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPPPooling, DeepLabV3PlusDecoder, SeparableConv2d
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from segmentation_models_pytorch.encoders.resnet import ResNetEncoder
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models.resnet import BasicBlock, Bottleneck

from vicinity_desktop.inference import layers, winograd
from vicinity_desktop.inference.devices import Device
from vicinity_desktop.inference.observing import observe
from vicinity_desktop.inference.packing import pack_convolutions
from vicinity_desktop.inference.rounding import round_kernels
from vicinity_desktop.inference.stitching import SAMPLE_STEP
from vicinity_desktop.networks.maf import MAF

_NARROWEST_IN_BFLOAT16 = {"unet": 256, "deeplabv3plus": 256, "deeplabv3": 320}
"""For Winograd's method, whose rounding errors change labels in narrower layers. Skip connections dilute them."""


@torch.no_grad()
def fast_copy(plain: MAF, device: Device) -> MAF:
    """Folded, channels-last and in the device's arithmetic. Embedding and attention are cheap, and keep float32."""
    network = copy.deepcopy(plain).eval().requires_grad_(False)
    pairs, input_sides = observe(network)
    for name, side in input_sides.items():
        _drop_taps_in_padding(network.get_submodule(name), side)
    for conv, norm in pairs:
        network.set_submodule(conv, fuse_conv_bn_eval(network.get_submodule(conv), network.get_submodule(norm)))  # type: ignore[arg-type, type-var]
        network.set_submodule(norm, nn.Identity())
    _fold_fusion(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, ASPPPooling):
            network.set_submodule(name, layers.Pooling(module))
        elif isinstance(module, SeparableConv2d):
            _simplify_separable(module, input_sides[f"{name}.0"], device)
        elif isinstance(module, nn.ReLU):
            module.inplace = module.inplace or name.startswith("decoder.")
    sides = {module: input_sides.get(name, 1) for name, module in network.named_modules()}
    _fold_doublings(network, input_sides)
    if isinstance(network.encoder, ResNetEncoder) and not device.is_gpu:
        network.encoder.maxpool = layers.Halving()
    if isinstance(network.decoder, DeepLabV3PlusDecoder) and network.design.output_stride == 16 and not device.is_gpu:
        network.decoder = layers.Refining(network.decoder)
    if network.design.architecture == "unet":
        assert isinstance(network.head, nn.Conv2d)
        network.head = layers.averaging(network.head, SAMPLE_STEP)
    _convert(network, device, sides)
    return network


def _convert(network: MAF, device: Device, sides: dict[nn.Module, int]) -> None:
    """To the device, its arithmetic and its best kernels. `sides` are those of the convolutions' inputs."""
    narrowest = _narrowest_winograd(device, network.design.architecture)
    tiled = {
        name: winograd.FixedWinograd(conv)
        for name, conv in network.named_modules()
        if winograd.gains(conv, narrowest) and winograd.can_tile(conv, sides.get(conv, 1))
    }
    for name, module in tiled.items():
        network.set_submodule(name, module)
    _fuse_rectifiers(network)
    parts = [network.encoder, network.fusion, network.decoder]
    if device.is_gpu:
        parts.append(network.head)
    else:
        network.head = layers.InFloat32(network.head)  # in bfloat16, close logits would tie
        pack_convolutions(network.head, replace(device, dtype=torch.float32))
    for part in parts:
        round_kernels(part, device.dtype)
    # Some other encoders read their convolutions' attributes.
    known = [network.encoder] if isinstance(network.encoder, ResNetEncoder) else tiled.values()
    for part in (*known, network.fusion, network.decoder):
        pack_convolutions(part, device)
    for part in parts:
        part.to(dtype=device.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.to(device.target)


def _drop_taps_in_padding(conv: nn.Module, input_side: int) -> None:
    assert isinstance(conv, nn.Conv2d)
    if conv.kernel_size == (3, 3) and conv.padding == conv.dilation and min(conv.dilation) >= max(input_side, 2):
        conv.weight = nn.Parameter(conv.weight[..., 1:2, 1:2].clone(), requires_grad=False)
        conv.kernel_size, conv.dilation, conv.padding = (1, 1), (1, 1), (0, 0)


def _simplify_separable(pair: SeparableConv2d, input_side: int, device: Device) -> None:
    depthwise, pointwise = pair
    if depthwise.kernel_size == (1, 1):
        pointwise.weight *= depthwise.weight.view(1, -1, 1, 1)
        pair[0] = nn.Identity()
    elif 2 * depthwise.dilation[0] >= input_side and not device.is_gpu:
        pair[0] = layers.FarTaps(depthwise)


def _fold_doublings(network: MAF, input_sides: dict[str, int]) -> None:
    channels, side = network.embed.in_features, input_sides["fusion.of_map"]
    for name, block in list(network.named_modules()):
        if isinstance(block, UnetDecoderBlock):
            if input_sides[f"{name}.conv1.0"] == 2 * side:  # not so after an encoder that does not pad
                network.set_submodule(name, layers.Doubling(block, channels))
            channels, side = block.conv2[0].out_channels, input_sides[f"{name}.conv1.0"]


def _fold_fusion(network: MAF) -> None:
    fusion, norm = network.fusion, network.fusion.norm
    assert isinstance(norm, nn.BatchNorm2d) and norm.running_var is not None
    fusion.of_context.weight *= (norm.weight / (norm.running_var + norm.eps).sqrt())[:, None]
    fusion.of_map, fusion.norm = fuse_conv_bn_eval(fusion.of_map, norm), nn.Identity()


def _narrowest_winograd(device: Device, architecture: str) -> float:
    """Matrix units multiply so fast that the transforms would take longer than they save."""
    if device.is_gpu or (device.dtype != torch.float32 and torch.cpu._is_amx_tile_supported()):
        return math.inf
    return winograd.NARROWEST if device.dtype == torch.float32 else _NARROWEST_IN_BFLOAT16[architecture]


def _fuse_rectifiers(network: MAF) -> None:
    if isinstance(encoder := network.encoder, ResNetEncoder):
        encoder.conv1, encoder.relu = layers.Rectified(encoder.conv1), nn.Identity()
        for name, module in list(encoder.named_modules()):
            if type(module) in (BasicBlock, Bottleneck):
                encoder.set_submodule(name, layers.Residual(module))
    for module in list(network.decoder.modules()):
        if isinstance(module, nn.Sequential) and list(map(type, module))[:3] == [nn.Conv2d, nn.Identity, nn.ReLU]:
            module[0], module[2] = layers.Rectified(module[0]), nn.Identity()
