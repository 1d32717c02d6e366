"""The order in which a slide's blocks are encoded and decoded."""

import heapq
from collections import Counter, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Box
from vicinity_desktop.slides.tissue import Mask

BLOCK = 4
"""Patches along the side of a block. Blocks are fixed, so no batch depends on the order of work."""
Blocks = dict[Cell, list[Cell]]
"""The tissue patches of each block that has any."""

_PREVIEWED_BLOCKS = 9


def blocks_of(patches: Mask) -> Blocks:
    blocks: Blocks = {}
    for row, col in np.argwhere(patches).tolist():
        blocks.setdefault((col // BLOCK, row // BLOCK), []).append((col, row))
    return blocks


def around(block: Cell, reach: int, among: Collection[Cell]) -> list[Cell]:
    """The blocks of `among` within `reach` of a block, itself included, row by row."""
    steps = range(-reach, reach + 1)
    return [other for down in steps for across in steps if (other := (block[0] + across, block[1] + down)) in among]


class Step(Enum):
    ENCODE = auto()
    PREVIEW = auto()
    """Decode before all neighbours are known, for someone who is looking."""
    DECODE = auto()


@dataclass(frozen=True)
class Task:
    step: Step
    block: Cell


class Plan:
    """A block is decoded as soon as every block within `reach` is encoded. The caller does the locking."""

    def __init__(self, blocks: Blocks, *, to_decode: Iterable[Cell], encoded: Collection[Cell], reach: int) -> None:
        self._blocks, self._reach = blocks, reach
        self.undecoded = set(to_decode)
        self.encoded = set(encoded)
        self._users = Counter(other for block in self.undecoded for other in self.neighbourhood(block))
        # A block encoded by an earlier run has lost its features, and needs them again if it is to be decoded.
        self._unstarted = (self._users.keys() - self.encoded) | self.undecoded
        self._awaited = {block: self._unstarted.intersection(self.neighbourhood(block)) for block in self.undecoded}
        self.patches_to_encode = sum(len(blocks[block]) for block in self._unstarted)
        self._ready: deque[Cell] = deque()
        self._previewed: set[Cell] = set()
        self._previewing: set[Cell] = set()
        self._wide = bool(blocks) and bool(np.subtract(*np.ptp(list(blocks), axis=0)) > 0)
        self.look_at(None)

    def neighbourhood(self, block: Cell) -> list[Cell]:
        return around(block, self._reach, self._blocks)

    def look_at(self, view: Box | None) -> None:
        """Put first the middle of a view (in units of blocks), then the rest of it with its margin."""
        left, top, right, bottom = view or (np.inf, np.inf, -np.inf, -np.inf)

        def in_view(block: Cell, margin: int = 0) -> bool:
            return left - 1 - margin < block[0] < right + margin and top - 1 - margin < block[1] < bottom + margin

        def distance(block: Cell) -> float:
            return (2 * block[0] + 1 - left - right) ** 2 + (2 * block[1] + 1 - top - bottom) ** 2

        self._middle = heapq.nsmallest(_PREVIEWED_BLOCKS, filter(in_view, self.undecoded), key=distance)
        first = {block: rank for rank, block in enumerate(self._middle)}
        # Sweeping across the shorter side keeps the fewest features waiting for their neighbours.
        self._queue = [
            (first.get(block, len(first)), not in_view(block, self._reach), block if self._wide else block[::-1], block)
            for block in self._unstarted
        ]
        heapq.heapify(self._queue)

    def take(self) -> Task | None:
        """The most urgent task that can start now."""
        for block in self._ready:
            if block not in self._previewing:
                self._ready.remove(block)
                return Task(Step.DECODE, block)
        for block in self._middle:
            if self._awaited[block] and block not in self._awaited[block] and block not in self._previewed:
                self._previewed.add(block)
                self._previewing.add(block)
                return Task(Step.PREVIEW, block)
        if not self._queue:
            return None
        block = heapq.heappop(self._queue)[-1]
        self._unstarted.remove(block)
        return Task(Step.ENCODE, block)

    def finish(self, task: Task) -> list[Cell]:
        """Returns the blocks whose keys and values nothing needs any more."""
        if task.step is Step.PREVIEW:
            self._previewing.remove(task.block)
        elif task.step is Step.ENCODE:
            self.encoded.add(task.block)
            for block in around(task.block, self._reach, self.undecoded):
                self._awaited[block].remove(task.block)
                if not self._awaited[block]:
                    self._ready.append(block)
        else:
            self.undecoded.remove(task.block)
            self._users.subtract(self.neighbourhood(task.block))
            return [block for block in self.neighbourhood(task.block) if not self._users[block]]
        return []
