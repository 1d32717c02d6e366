"""Fitting NATMIL, or one of its baselines, to bags of tile features."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from vicinity_desktop.inference.bags import Bag
from vicinity_desktop.networks.classifier_card import ClassifierDesign
from vicinity_desktop.networks.natmil import Natmil, Tiles
from vicinity_desktop.progress import Monitor

_BAGS_A_STEP, _FEWEST_STEPS, _FEWEST_EPOCHS = 4, 300, 12
_MOST_TILES, _SQUARE = 4096, 8
_LEARNING_RATE = 5e-4


def fit_classifier(
    design: ClassifierDesign,
    bags: Sequence[Bag],
    labels: NDArray[np.intp],
    class_count: int,
    *,
    seed: int,
    target: torch.device,
    monitor: Monitor,
) -> Natmil:
    """The schedule is fixed, so nothing is chosen on the slides that score it."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), Natmil(design, class_count)
    sample = np.concatenate([bag.features[:: len(bag.cells) // 64 + 1] for bag in bags], dtype=np.float32)
    spread = sample.std(axis=0)
    network.mean.copy_(torch.from_numpy(sample.mean(axis=0)))
    network.spread.copy_(torch.from_numpy(spread + 0.05 * spread.mean() + 1e-6))
    network.to(target).train()
    steps = max(_FEWEST_STEPS, _FEWEST_EPOCHS * len(bags) // _BAGS_A_STEP)
    optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    chances = 1 / np.bincount(labels)[labels]  # each class as often as any other
    for step, chosen in enumerate(rng.choice(len(bags), (steps, _BAGS_A_STEP), p=chances / chances.sum())):
        monitor.step("Training", step, steps)
        logits, _ = network(
            Tiles.of([_varied(bags[number], rng) for number in chosen.tolist()], design.neighbours, target)
        )
        optimiser.zero_grad()
        functional.cross_entropy(logits, torch.from_numpy(labels[chosen]).to(target), label_smoothing=0.1).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    return network.eval()


def _varied(bag: Bag, rng: np.random.Generator) -> tuple[NDArray[np.float16], NDArray[np.intp]]:
    """Turned and flipped. Of a large slide, random squares of tiles, which keep their neighbours."""
    kept = np.arange(len(bag.cells))
    if len(kept) > _MOST_TILES:
        squares = (bag.cells + rng.integers(_SQUARE, size=2)) // _SQUARE
        ranks = rng.random(squares.max(axis=0) + 1)[tuple(squares.T)]
        kept = np.sort(np.argsort(ranks)[:_MOST_TILES])
    return bag.features[kept], bag.cells[kept][:, rng.permutation(2)] * rng.choice([-1, 1], 2)
