"""The paper's procedure, written without any saving: fill the memory, then read and encode each patch again."""

import itertools

import numpy as np
import torch
from torch.nn import functional

from vicinity_desktop.inference.engine import neighbour_slots
from vicinity_desktop.inference.runner import Runner


@torch.no_grad()
def two_passes(network, cells, read, batch_size=8):
    """`read` gives a cell's pixels. Yields each cell with its logits and its attention, heads × side × side."""
    design, layer, fusion = network.design, network.attention, network.fusion
    batches = [cells[start : start + batch_size] for start in range(0, len(cells), batch_size)]
    offsets = list(itertools.product(range(-design.radius, design.radius + 1), repeat=2))
    positions = torch.stack(
        [
            torch.cat([layer.row_offsets[down + design.radius], layer.col_offsets[across + design.radius]])
            for down, across in offsets
        ]
    )

    def encode(batch):
        pixels = torch.from_numpy(np.stack([read(cell) for cell in batch])).to(positions.device)
        maps = network.encoder(network.normalise(pixels).contiguous())
        return maps, network.embed(maps[-1].mean(dim=(2, 3)))

    def by_head(linear, embeddings):
        return linear(layer.norm(embeddings)).unflatten(-1, (design.heads, -1))

    memory, rows = torch.cat([encode(batch)[1] for batch in batches]), {cell: row for row, cell in enumerate(cells)}
    for batch in batches:
        maps, own = encode(batch)
        slots = [
            [rows.get((col + across, row + down), -1) if down or across else -1 for down, across in offsets]
            for col, row in batch
        ]
        slots = torch.tensor(slots, device=positions.device)
        keys, values = by_head(layer.key, memory[slots]) + positions[:, None], by_head(layer.value, memory[slots])
        scores = torch.einsum("bhd,bshd->bhs", by_head(layer.query, own), keys) / keys.shape[-1] ** 0.5
        attention = scores.masked_fill(slots[:, None] < 0, -torch.inf).softmax(dim=-1).nan_to_num()
        context = layer.out(torch.einsum("bhs,bshd->bhd", attention, values).flatten(1))
        context[(slots < 0).all(dim=1)] = 0
        joined = torch.cat([maps[-1], context[..., None, None].expand(-1, -1, *maps[-1].shape[2:])], dim=1)
        kernel = torch.cat([fusion.of_map.weight, fusion.of_context.weight[..., None, None]], dim=1)
        maps[-1] = fusion.norm(functional.conv2d(joined, kernel)).relu()
        logits = network.head(network.decoder(maps))
        yield from zip(batch, logits, attention.unflatten(-1, (design.side, design.side)), strict=True)


def plain_logits(network, patches):
    """U-Net's are averaged to a stride of 4."""
    logits = torch.stack([logits for _, logits, _ in two_passes(network, list(patches), patches.get)])
    return functional.avg_pool2d(logits, 4) if network.design.architecture == "unet" else logits


def fast_logits(network, device, patches):
    runner, cells = Runner(network, device), list(patches)
    with runner.working():
        features, _, _, projections = runner.encode(np.stack(list(patches.values())))
        context, _ = runner.attend(projections, [projections], neighbour_slots(cells, cells, network.design.radius))
        return runner.logits(features, context)[0]
