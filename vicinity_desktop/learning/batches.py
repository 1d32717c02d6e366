"""What each step of training is fed. A batch depends on the seed and on its step, so a run can be resumed."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.learning import augment
from vicinity_desktop.learning.patches import PatchIndex
from vicinity_desktop.learning.recipes import Schedule
from vicinity_desktop.learning.sampling import Sampler
from vicinity_desktop.slides.source import Pixels

Numbers = NDArray[np.intp]
"""Of patches in the index."""
_PER_SLIDE_AND_CLASS = 100
_VIEWS_A_REFRESH = 12


@dataclass(frozen=True)
class Batch:
    pixels: Pixels
    labels: NDArray[np.uint8]
    neighbours: Numbers
    """Views × slots, with -1 where there is no neighbour."""
    stands_for: Numbers
    """The patch whose entry in the memory each view refreshes, or -1."""
    refreshed: tuple[Numbers, Pixels] | None = None
    """Neighbours to encode into the memory first."""


def plain_batch(index: PatchIndex, numbers: Numbers) -> Batch:
    """Patches as inference cuts them."""
    layers = np.stack([index.whole_patch(number) for number in numbers])
    neighbours = np.stack([index.neighbours(index.patches[number]).ravel() for number in numbers])
    return Batch(np.ascontiguousarray(layers[..., :3]), layers[..., 3], neighbours.astype(np.intp), numbers)


def balanced_patches(index: PatchIndex, shares: NDArray[np.float32], most: int, rng: np.random.Generator) -> Numbers:
    """At most `most` for each slide and dominant label, shuffled. `shares` is patches × labels."""
    numbers = rng.permutation(np.flatnonzero(shares.any(axis=1)))
    kinds = index.slide_of[numbers] * shares.shape[1] + shares[numbers].argmax(axis=1)
    order = np.argsort(kinds, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    return np.asarray(numbers[np.sort(order[ranks < most])])


class Batches:
    """One thread at a time may draw, in the order of the steps."""

    def __init__(
        self, index: PatchIndex, allowed: NDArray[np.bool_], learnt: NDArray[np.bool_], schedule: Schedule
    ) -> None:
        """`allowed` is labels × classes, and `learnt` marks the patches whose labels may be used."""
        self._index, self._schedule = index, schedule
        shares = index.shares * allowed.any(axis=1) * learnt[:, None]
        self.area = float(shares.sum())
        """In patches."""
        self.epoch_patches = lru_cache(2)(
            lambda epoch: balanced_patches(
                index, shares, _PER_SLIDE_AND_CLASS, np.random.default_rng([schedule.seed, epoch])
            )
        )
        self.epoch_steps = -(-len(self.epoch_patches(0)) // schedule.batch_size)
        self.last_seen = np.zeros(len(shares), np.int32)
        """The step at which each patch's entry in the memory was written."""
        self._sampler = Sampler(index, shares, allowed, composite_share=schedule.composite_share)

    def draw(self, step: int, fraction: float) -> Batch:
        rng = np.random.default_rng([self._schedule.seed, step, 1])
        return self._plain(step, rng) if self._schedule.sampling == "plain" else self._varied(step, fraction, rng)

    def _plain(self, step: int, rng: np.random.Generator) -> Batch:
        epoch, turn = divmod(step, self.epoch_steps)
        places = turn * self._schedule.batch_size + np.arange(self._schedule.batch_size)
        batch = plain_batch(self._index, self.epoch_patches(epoch).take(places, mode="wrap"))
        pixels = np.stack([augment.jitter(each, rng) for each in batch.pixels])
        return Batch(pixels, batch.labels, batch.neighbours, np.full(len(pixels), -1))

    def _varied(self, step: int, fraction: float, rng: np.random.Generator) -> Batch:
        """With the few neighbours whose entries are the oldest. Most entries come free from the views themselves."""
        shrink, design = 2 if fraction < self._schedule.crop_share else 1, self._index.design
        count = self._schedule.batch_size * shrink
        samples = self._sampler.samples(count, design.patch_size // shrink, rng)
        neighbours = np.stack([sample.neighbours.ravel() for sample in samples]).astype(np.intp)
        stands_for = np.array([sample.stands_for for sample in samples])
        self.last_seen[stands_for[stands_for >= 0]] = step + 1
        refreshed, seen = None, np.unique(neighbours[neighbours >= 0])
        if design.radius and len(seen):
            oldest = seen[np.argsort(self.last_seen[seen], kind="stable")[: max(1, count // _VIEWS_A_REFRESH)]]
            self.last_seen[oldest] = step + 1
            refreshed = (
                oldest,
                np.stack([augment.restain(each, rng) for each in plain_batch(self._index, oldest).pixels]),
            )
        pixels, labels = (np.stack([getattr(sample, part) for sample in samples]) for part in ("pixels", "labels"))
        return Batch(pixels, labels, neighbours, stands_for, refreshed)
