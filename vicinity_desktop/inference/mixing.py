"""Fixed linear maps between the pixels of channels-last maps, the same for every channel.

Torch's embedding bags compute them in one pass and without their zeros, several times faster than its sparse tensors.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class Mixing:
    """An einsum of sparse factors with the maps, whose last axis, the channels, is left out of the formula.

    In "n,ux,vy: nxy -> nuv" a vector of ones passes axis n through, and two matrices resample x and y.
    """

    def __init__(self, formula: str, *factors: Tensor) -> None:
        self._of_factors, sides = formula.split(": ")
        (self._source, self._target), self._factors = sides.split(" -> "), factors

    def __call__(self, maps: Tensor) -> Tensor:
        """Pixels × channels, from the same."""
        result: Tensor = _Mix.apply(maps, self)
        return result

    @cached_property
    def transposed(self) -> Mixing:
        return Mixing(f"{self._of_factors}: {self._target} -> {self._source}", *self._factors)

    @cached_property
    def terms(self) -> tuple[Tensor, Tensor, Tensor]:
        """The pixel that each term reads, where each sum's terms start, and each term's weight."""
        indices, sizes, weights = dict[str, Tensor](), dict[str, int](), torch.ones(())
        for axes, factor in zip(self._of_factors.split(","), self._factors, strict=True):
            own = factor.nonzero(as_tuple=True)
            indices = {axis: index[..., None] for axis, index in indices.items()} | dict(zip(axes, own, strict=True))
            sizes |= zip(axes, factor.shape, strict=True)
            weights = weights[..., None] * factor[own]

        def pixels(axes: str) -> Tensor:
            number = torch.zeros(weights.shape, dtype=torch.int32)
            for axis in axes:
                number.mul_(sizes[axis]).add_(indices[axis])
            return number.flatten()

        targets, order = pixels(self._target).sort(stable=True)
        sums = torch.arange(math.prod(sizes[axis] for axis in self._target), dtype=torch.int32)
        return pixels(self._source)[order], torch.searchsorted(targets, sums, out_int32=True), weights.flatten()[order]


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, mixing: Mixing) -> Tensor:
        context.mixing, (sources, starts, weights) = mixing, mixing.terms
        table = maps.detach().contiguous()
        return functional.embedding_bag(sources, table, starts, mode="sum", per_sample_weights=weights.to(maps.dtype))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.mixing.transposed(*gradients), None
