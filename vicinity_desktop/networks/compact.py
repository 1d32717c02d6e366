"""A patch's maps, made small enough to keep for teaching.

Each map is projected on the first cosines over its channels. Channels have no order, so that is as good as a random
projection, and for teaching it did as well as principal components. It needs no weights, so every model has it.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from vicinity_desktop.memory.teaching import COARSE_PARTS, COARSE_STRIDE, FINE_PARTS, FINE_STRIDE
from vicinity_desktop.networks.maf import Features

_FINE, _COARSE = -1, -2  # their keys among the features


@cache
def _cosines(channels: int, count: int, target: torch.device, dtype: torch.dtype) -> Tensor:
    angles = (torch.arange(channels)[:, None] + 0.5) * torch.arange(count) * math.pi / channels
    return (angles.cos() * math.sqrt(2 / channels)).to(target, dtype)


def _at_most(maps: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(maps, maps.shape[-1] // side) if maps.shape[-1] > side and maps.shape[1] else maps


def reduced(maps: Features, patch_size: int) -> Features:
    """As small as `early_features` and `summaries` allow."""
    return {depth: _at_most(each, patch_size // FINE_STRIDE) for depth, each in maps.items()}


def _projected(maps: Tensor, count: int, side: int) -> Tensor:
    if not maps.shape[1]:  # some encoders have no map at the first depth
        return maps.new_zeros(len(maps), count, side, side)
    points = _at_most(maps, side).permute(0, 2, 3, 1)
    small = (points @ _cosines(maps.shape[1], count, maps.device, maps.dtype)).permute(0, 3, 1, 2)
    return small if small.shape[-1] == side else functional.interpolate(small, side, mode="bilinear")


def _shrunk(images: Tensor) -> Tensor:
    """Average pooling, which is slow on three channels unless whole rows are added first."""
    rows = torch.unflatten(images.permute(0, 2, 3, 1), 1, (-1, FINE_STRIDE)).mean(dim=2)
    return functional.avg_pool2d(rows.permute(0, 3, 1, 2), (1, FINE_STRIDE))


def early_features(images: Tensor, maps: Features) -> Features:
    """What must be taken while the encoder's maps are at hand. `images` is in float32."""
    fine, coarse = images.shape[-1] // FINE_STRIDE, images.shape[-1] // COARSE_STRIDE
    mean, mean_square = _shrunk(images), _shrunk(images * images)
    colour = torch.cat([mean, (mean_square - mean * mean).clamp_(min=0).sqrt_()], dim=1).to(maps[4].dtype)
    parts = [_projected(maps[depth], count, fine) for depth, count in enumerate(FINE_PARTS[1:], start=1)]
    return {_FINE: torch.cat([colour, *parts], dim=1), _COARSE: _projected(maps[4], COARSE_PARTS[0], coarse)}


def summaries(pixels: Tensor, maps: Features) -> Tensor:
    """B × channels: the mean colour and the average of every map, which describe a tile as a whole."""
    colour = pixels[:, ::4, ::4].mean(dim=(1, 2), dtype=torch.float32)
    return torch.cat([colour, *(each.mean(dim=(2, 3), dtype=torch.float32) for each in maps.values())], dim=1)


def packed(features: Features, fused: Tensor) -> Tensor:
    """B × bytes, as `PatchFeatures` reads them."""
    coarse = torch.cat([features[_COARSE], _projected(fused, COARSE_PARTS[1], features[_COARSE].shape[-1])], dim=1)
    lows, steps, values = [], [], []
    for maps in (features[_FINE], coarse):
        points = maps.permute(0, 2, 3, 1).flatten(1, 2).float()
        lows.append(points.amin(dim=1))
        steps.append((points.amax(dim=1) - lows[-1]).clamp_(min=1e-6) / 255)
        values.append((points - lows[-1][:, None]).div_(steps[-1][:, None]).round_().to(torch.uint8).flatten(1))
    return torch.cat([torch.cat([*lows, *steps], dim=1).view(torch.uint8), *values], dim=1)
