"""What one patch's way through a network shows about its convolutions."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vicinity_desktop.networks.maf import MAF


class Observed(NamedTuple):
    pairs: list[tuple[str, str]]
    """The names of each convolution and BatchNorm of which the second alone reads the first."""
    input_sides: dict[str, int]


def observe(network: MAF) -> Observed:
    names = {module: name for name, module in network.named_modules()}
    input_sides, convs, norms = {}, {}, {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            input_sides[names[module]] = inputs[0].shape[-1]
            convs[output.grad_fn] = names[module]
        else:
            norms[inputs[0].grad_fn] = names[module]

    # Subclasses do more than their base, and are left alone.
    hooks = [module.register_forward_hook(note) for module in names if type(module) in (nn.Conv2d, nn.BatchNorm2d)]
    size = network.design.patch_size
    # Only the graph is wanted, so nothing is saved for gradients.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0)):
        images = network.normalise(torch.zeros(1, size, size, 3, dtype=torch.uint8)).requires_grad_()
        features, pooled = network.encode(images)
        readers = _readers([*features.values(), network.decode(features, network.embed(pooled))])
    for hook in hooks:
        hook.remove()
    pairs = [(convs[step], norm) for step, norm in norms.items() if step in convs and readers[step] == 1]
    return Observed(pairs, input_sides)


def _readers(results: list[Tensor]) -> Counter[Any]:
    """How often each step of the graph is read, by another step or as a result."""
    readers, unvisited = Counter[Any](), [result.grad_fn for result in results]
    while unvisited:
        if (step := unvisited.pop()) is not None:
            if not readers[step]:
                unvisited += [source for source, _ in step.next_functions]
            readers[step] += 1
    return readers
