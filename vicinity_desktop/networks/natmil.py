"""NATMIL (Aftab et al. 2024): attention among neighbouring tiles, then gated pooling over the slide."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor, nn

from vicinity_desktop.networks.classifier_card import ClassifierDesign

_FARTHEST = 3
"""Longer offsets share the bias of this one."""
_TILES_AT_ONCE = 2048


@dataclass(frozen=True)
class Tiles:
    """One slide, or several one after another."""

    features: Tensor
    """N × features."""
    neighbours: Tensor
    """N × slots: rows of `features`. A slide with few tiles repeats them, with an offset of -1."""
    offsets: Tensor
    """N × slots: which relative position each neighbour has."""
    counts: list[int]

    @classmethod
    def of(
        cls, slides: list[tuple[NDArray[np.float16], NDArray[np.intp]]], neighbours: int, target: torch.device
    ) -> Tiles:
        """From each slide's features and cells."""
        rows, offsets, start = [], [], 0
        for _, cells in slides:
            nearest = KDTree(cells).query(cells, list(range(1, neighbours + 2)))[1]  # itself first
            absent = nearest == len(cells)
            nearest[absent] = 0
            steps = (cells[nearest] - cells[:, None]).clip(-_FARTHEST, _FARTHEST) + _FARTHEST
            rows.append(nearest + start)
            offsets.append(np.where(absent, -1, steps @ (1, 2 * _FARTHEST + 1)))
            start += len(cells)
        arrays = (np.concatenate(parts) for parts in ([features for features, _ in slides], rows, offsets))
        features, *graph = (torch.from_numpy(array).to(target) for array in arrays)
        return cls(features, graph[0], graph[1], [len(cells) for _, cells in slides])


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key_and_value, self.out = (
            nn.Linear(width, width),
            nn.Linear(width, 2 * width),
            nn.Linear(width, width),
        )
        self.position_bias = nn.Parameter(torch.zeros((2 * _FARTHEST + 1) ** 2, heads))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, states: Tensor, tiles: Tiles) -> Tensor:
        normed = self.norm(states)
        keys_and_values = self.key_and_value(normed)
        results = []
        for own, normed_own, rows, offsets in zip(
            *(each.split(_TILES_AT_ONCE) for each in (states, normed, tiles.neighbours, tiles.offsets)), strict=True
        ):
            queries = self.query(normed_own).view(len(own), 1, self.heads, -1)
            gathered = keys_and_values.index_select(0, rows.ravel()).view(*rows.shape, 2, self.heads, -1)
            keys, values = gathered.unbind(2)  # each tiles × slots × heads × head size
            logits = (queries * keys).sum(dim=-1) / keys.shape[-1] ** 0.5 + self.position_bias[offsets]
            attention = logits.masked_fill(offsets[..., None] < 0, -torch.inf).softmax(dim=1)
            attended = own + self.out((attention[..., None] * values).sum(dim=1).flatten(1))
            results.append(attended + self.mlp(attended))
        return torch.cat(results)


class Natmil(nn.Module):
    """Without blocks it is one of the baselines: mean pooling, max pooling, or gated pooling alone."""

    mean: Tensor
    spread: Tensor

    def __init__(self, design: ClassifierDesign, class_count: int) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.register_buffer("mean", torch.zeros(design.features))
        self.register_buffer("spread", torch.ones(design.features))
        self.embed = nn.Sequential(nn.Dropout(0.25), nn.Linear(design.features, width), nn.GELU())
        self.blocks = nn.ModuleList(_Block(width, design.heads) for _ in range(design.blocks))
        self.norm = nn.LayerNorm(width)
        self.content, self.gate, self.weigh = (
            nn.Linear(width, width // 2),
            nn.Linear(width, width // 2),
            nn.Linear(width // 2, 1),
        )
        self.classify = nn.Linear(width, class_count)

    def forward(self, tiles: Tiles) -> tuple[Tensor, Tensor]:
        """Logits (slides × classes), and each tile's part in its slide's (tiles × classes), which add up to them."""
        states = torch.cat(
            [self.embed((part - self.mean) / self.spread) for part in torch.split(tiles.features, _TILES_AT_ONCE)]
        )
        for block in self.blocks:
            states = block(states, tiles)
        states = self.norm(states)
        scores = self.weigh(self.content(states).tanh() * self.gate(states).sigmoid())[:, 0]
        shares = [(each * (self.design.pooling == "gated")).softmax(dim=0) for each in scores.split(tiles.counts)]
        parts = torch.cat(shares)[:, None] * self.classify(states)
        if self.design.pooling == "max":
            return self.classify(torch.stack([each.amax(dim=0) for each in states.split(tiles.counts)])), parts
        return torch.stack([each.sum(dim=0) for each in parts.split(tiles.counts)]), parts
