"""MAF⁺'s attention from a patch to the embeddings of its neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vicinity_desktop.networks.card import Design


class Projections(NamedTuple):
    """Each N × heads × head size. They depend on their own patch alone, so they are made once for it."""

    queries: Tensor
    keys: Tensor
    values: Tensor


class NeighbourhoodAttention(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        size = design.embedding_size
        self.head_size = size // design.heads
        self.norm = nn.LayerNorm(size)
        self.query = nn.Linear(size, size, bias=False)
        self.key = nn.Linear(size, size, bias=False)
        self.value = nn.Linear(size, size, bias=False)
        self.out = nn.Linear(size, size)
        if design.position == "learned":
            # Starting from waves makes near offsets alike, which a small training set could not teach.
            self.row_offsets = nn.Parameter(_sinusoids(design.side, self.head_size // 2, longest=8 * design.side))
            self.col_offsets = nn.Parameter(self.row_offsets.detach().clone())

    def project(self, embeddings: Tensor) -> Projections:
        normed = self.norm(embeddings)
        shape = (len(embeddings), self.design.heads, self.head_size)
        return Projections(*(layer(normed).view(shape) for layer in (self.query, self.key, self.value)))

    def positions(self) -> Tensor:
        """Slots × head size: what is added to the key in each slot, row by row."""
        side = self.design.side
        if self.design.position == "learned":
            return torch.cat([self.row_offsets.repeat_interleave(side, dim=0), self.col_offsets.repeat(side, 1)], dim=1)
        if self.design.position == "sinusoidal":
            return _sinusoids(side * side, self.head_size, longest=10000).to(self.key.weight)
        return self.key.weight.new_zeros(side * side, self.head_size)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Context (B × D) and attention (B × heads × slots) of B patches.

        `neighbours` (B × slots) holds, for each slot, a row of `keys` and `values`, or -1 where there is no patch.
        Scoring every row and then picking the slots is cheaper than gathering keys, since patches share neighbours.
        """
        weights, attention = self._weigh(queries, torch.einsum("bhd,nhd->bhn", queries, keys), neighbours)
        return self._context(torch.einsum("bhn,nhd->bhd", weights, values), attention), attention

    def among(self, own: Tensor, others: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """The same from embeddings, for a few patches among very many, as in training.

        The key and value layers are applied to the few, which is the same product in a cheaper order.
        """
        heads, normed = self.design.heads, self.norm(others)
        queries = self.query(self.norm(own)).view(len(own), heads, -1)
        key, value = (layer.weight.view(heads, self.head_size, -1) for layer in (self.key, self.value))
        weights, attention = self._weigh(queries, torch.einsum("bhd,hde->bhe", queries, key) @ normed.T, neighbours)
        return self._context(torch.einsum("bhe,hde->bhd", weights @ normed, value), attention), attention

    def _weigh(self, queries: Tensor, by_row: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """From each query's product with each row's key: the attention by row, and by slot."""
        slots = neighbours.shape[1]
        present = (neighbours >= 0) & (torch.arange(slots, device=neighbours.device) != slots // 2)
        rows = neighbours.clamp(min=0)[:, None].expand(-1, self.design.heads, -1)
        logits = (by_row.gather(2, rows) + queries @ self.positions().T).float() / self.head_size**0.5
        attention = logits.masked_fill(~present[:, None], -1e30).softmax(dim=-1) * present[:, None]
        return attention.new_zeros(by_row.shape).scatter_add(2, rows, attention), attention

    def _context(self, by_head: Tensor, attention: Tensor) -> Tensor:
        context: Tensor = self.out(by_head.flatten(1))
        return context * attention.flatten(1).any(dim=1, keepdim=True)


def _sinusoids(count: int, size: int, *, longest: float) -> Tensor:
    angles = torch.arange(count)[:, None] * longest ** (-torch.arange(0, size, 2) / size)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
