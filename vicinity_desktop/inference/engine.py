"""Streams a slide through the network: each patch is read once and encoded once."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.inference.plan import BLOCK, Blocks, Plan, Step, Task
from vicinity_desktop.inference.runner import Runner
from vicinity_desktop.inference.shelf import Shelf
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.networks.attention import Projections
from vicinity_desktop.progress import Monitor
from vicinity_desktop.slides.grid import Cell, PatchGrid
from vicinity_desktop.slides.source import Box, Pixels
from vicinity_desktop.workers import give_back_memory, usable_cores

_GIVE_BACK_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Order:
    """What to compute. The callbacks run on worker threads, several at once."""

    read: Callable[[list[Cell]], Pixels]
    grid: PatchGrid
    blocks: Blocks
    to_decode: Collection[Cell]
    view_px: Callable[[], Box | None]
    on_preview: Callable[[Cell, list[Scores]], None]
    on_decoded: Callable[[Cell], None]
    use_context: bool = True


class Engine:
    """One run. Each worker reads, encodes and decodes whole blocks on one core, so reading overlaps computing."""

    def __init__(self, runner: Runner, memory: SlideMemory, order: Order, monitor: Monitor) -> None:
        self._runner, self._memory, self._order, self._monitor = runner, memory, order, monitor
        known = memory.encoded_cells()
        self._plan = Plan(
            order.blocks,
            to_decode=order.to_decode,
            encoded=[block for block, cells in order.blocks.items() if known.issuperset(cells)],
            reach=-(-runner.design.radius // BLOCK),
        )
        self._shelf = Shelf(runner.feature_budget(), runner.device.target, block_patches=BLOCK**2)
        self._projections: dict[Cell, Projections] = {}
        self._changed = threading.Condition()
        self._view: Box | None = None
        self._failed = False
        self._done = 0.0
        # Encoding is about three quarters of the work on a patch.
        self._total = 0.75 * self._plan.patches_to_encode + 0.25 * sum(len(order.blocks[b]) for b in order.to_decode)

    def run(self) -> None:
        """Returns when every block is decoded and in the memory. What was finished before an error stays there."""
        count = min(usable_cores(), len(self._order.blocks))
        with closing(self._shelf), ThreadPoolExecutor(count, "engine") as pool:
            try:
                workers = [pool.submit(self._work) for _ in range(count)]
                # Lasting outlines settle in the room that large maps have left, so the maps keep taking new room.
                while wait(workers, _GIVE_BACK_SECONDS).not_done:
                    give_back_memory()
                for worker in workers:
                    worker.result()
            finally:
                self._stop()

    def _stop(self) -> None:
        with self._changed:
            self._failed = True
            self._changed.notify_all()

    def _work(self) -> None:
        try:
            with self._runner.working():
                while task := self._next():
                    self._perform(task)
        finally:
            self._stop()

    def _next(self) -> Task | None:
        with self._changed:
            while self._plan.undecoded and not self._failed:
                self._monitor.step("Segmenting", self._done, self._total)
                if (view := self._order.view_px()) != self._view:
                    self._view = view
                    side = BLOCK * self._order.grid.patch_px
                    self._plan.look_at(view and (view[0] / side, view[1] / side, view[2] / side, view[3] / side))
                if task := self._plan.take():
                    return task
                self._changed.wait()
        return None

    def _perform(self, task: Task) -> None:
        block, cells = task.block, self._order.blocks[task.block]
        if task.step is Step.ENCODE:
            features, embeddings, summaries, self._projections[block] = self._runner.encode(self._order.read(cells))
            self._memory.put_embeddings(cells, embeddings, summaries)
            if block in self._plan.undecoded:
                self._shelf.put(block, features)
        elif task.step is Step.PREVIEW:
            self._order.on_preview(block, list(map(self._memory.as_taught, *self._decode(block)[1:], strict=True)))
        else:
            self._memory.put_results(cells, *self._decode(block))
            self._shelf.discard(block)
            self._order.on_decoded(block)
        with self._changed:
            for unneeded in self._plan.finish(task):
                self._projections.pop(unneeded, None)
            self._done += len(cells) * {Step.ENCODE: 0.75, Step.PREVIEW: 0, Step.DECODE: 0.25}[task.step]
            self._changed.notify_all()

    def _projected(self, block: Cell) -> Projections:
        if block not in self._projections:
            self._projections[block] = self._runner.project(self._memory.embeddings(self._order.blocks[block]))
        return self._projections[block]

    def _decode(self, block: Cell) -> tuple[NDArray[np.float32], Scores, NDArray[np.uint8]]:
        nearby = [other for other in self._plan.neighbourhood(block) if other in self._plan.encoded]
        known = [cell for other in nearby for cell in self._order.blocks[other]]
        slots = neighbour_slots(self._order.blocks[block], known, self._runner.design.radius)
        context, attention = self._runner.attend(self._projected(block), [self._projected(b) for b in nearby], slots)
        features = self._shelf.get(block) or self._runner.encode(self._order.read(self._order.blocks[block])).features
        return attention.cpu().numpy(), *self._runner.scores(features, context * self._order.use_context)


def neighbour_slots(cells: list[Cell], known: list[Cell], radius: int) -> NDArray[np.int64]:
    """Cells × slots: each neighbour's place in `known`, which includes `cells`, or -1."""
    corner = np.min(known, axis=0) - radius
    cols, rows = (np.array(known) - corner).T
    places = np.full((rows.max() + radius + 1, cols.max() + radius + 1), -1, np.int64)
    places[rows, cols] = np.arange(len(known))
    return np.stack(
        [
            places[row - radius : row + radius + 1, col - radius : col + radius + 1].ravel()
            for col, row in cells - corner
        ]
    )
