"""The paper's procedure, written without any saving: fill the memory, then encode each patch again."""

import torch
from torch.nn import functional


@torch.no_grad()
def two_passes(network, patches):
    """`patches` maps cells to pixels. Returns each one's logits and its attention, heads × side × side."""
    design, layer = network.design, network.attention

    def encode(pixels):
        return network.encoder(network.normalise(torch.tensor(pixels[None])).contiguous())

    def by_head(linear, embedding):
        return linear(layer.norm(embedding)).view(design.heads, -1)

    memory = {cell: network.embed(encode(pixels)[-1].mean(dim=(0, 2, 3))) for cell, pixels in patches.items()}
    results = {}
    for (col, row), pixels in patches.items():
        maps = encode(pixels)
        query = by_head(layer.query, network.embed(maps[-1].mean(dim=(0, 2, 3))))
        slots, scores, values = [], [], []
        for down in range(design.side):
            for across in range(design.side):
                cell = col + across - design.radius, row + down - design.radius
                if cell in memory and cell != (col, row):
                    position = torch.cat([layer.row_offsets[down], layer.col_offsets[across]])
                    slots.append((down, across))
                    scores.append(
                        (query * (by_head(layer.key, memory[cell]) + position)).sum(dim=1) / query.shape[1] ** 0.5
                    )
                    values.append(by_head(layer.value, memory[cell]))
        context, attention = torch.zeros(design.embedding_size), torch.zeros(design.heads, design.side, design.side)
        if slots:
            weights = torch.stack(scores).softmax(dim=0)
            context = layer.out((weights[..., None] * torch.stack(values)).sum(dim=0).flatten())
            attention[:, *zip(*slots, strict=True)] = weights.T
        fusion = network.fusion
        joined = torch.cat([maps[-1], context[None, :, None, None].expand(-1, -1, *maps[-1].shape[2:])], dim=1)
        kernel = torch.cat([fusion.of_map.weight, fusion.of_context.weight[..., None, None]], dim=1)
        maps[-1] = fusion.norm(functional.conv2d(joined, kernel)).relu()
        results[col, row] = network.head(network.decoder(maps))[0], attention
    return results
