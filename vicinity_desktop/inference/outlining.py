"""From the scores in a slide's memory to outlines, block by block."""

import itertools
import math
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.proposals import Tile, mend_seams
from vicinity_desktop.annotations.shapes import tidy
from vicinity_desktop.inference.contours import Contours, Span
from vicinity_desktop.inference.crew import Crew
from vicinity_desktop.inference.plan import BLOCK, Blocks, around
from vicinity_desktop.inference.stitching import SAMPLE_STEP
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.slides.grid import Cell, PatchGrid
from vicinity_desktop.slides.tissue import Mask, Tissue

VERSION = 2  # raise it whenever the outlines or their export change: the slide memory keeps them
_BLOCKS_WORTH_A_CREW = 64


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A slide as one model divides it."""

    size_px: tuple[int, int]
    grid: PatchGrid
    tissue: Tissue
    patches: Mask
    blocks: Blocks


class Outliner:
    """Traces each block as soon as it and the blocks beside it are decoded, and hands it on once those are traced.

    A tile that someone is watching is also handed on at once, though not as final. Any thread may call it.
    """

    def __init__(
        self,
        memory: SlideMemory,
        model: ModelFile,
        layout: Layout,
        *,
        crew: Crew,
        wanted: Collection[Cell],
        min_area_um2: float,
        on_tile: Callable[[Tile], None],
        is_watched: Callable[[Tile], bool],
    ) -> None:
        card = model.card
        self._memory, self._card, self._layout, self._on_tile = memory, card, layout, on_tile
        self._wanted, self._is_watched = set(wanted), is_watched
        self._traced: dict[Cell, Tile | None] = {}
        self._unmended = set(wanted)
        self._smallest = min_area_um2 / (SAMPLE_STEP * card.mpp) ** 2
        self._recipe = repr((VERSION, model.digest, float(min_area_um2)))
        self._block_samples = BLOCK * card.design.patch_size // SAMPLE_STEP
        self._margin = min(max(24, math.ceil(4 * self._smallest**0.5)), self._block_samples - 1)
        self._sample_px = SAMPLE_STEP * layout.grid.downsample
        self._soft_tissue = cv2.GaussianBlur(layout.tissue.mask.view(np.uint8) * np.uint8(255), (0, 0), 0.9)
        known = memory.decoded_cells()
        self._decoded = {block for block, cells in layout.blocks.items() if known.issuperset(cells)}
        self._claimed: set[Cell] = set()
        self._previews: dict[Cell, Scores] = {}
        self._lock, self._crew = threading.Lock(), crew
        if len(wanted) >= _BLOCKS_WORTH_A_CREW:
            crew.hire(_warm_up)

    @property
    def undecoded(self) -> set[Cell]:
        return self._wanted - self._decoded

    def claim_ready(self, near: Cell | None = None) -> list[Cell]:
        """The blocks that can be traced now and that nobody has taken yet."""
        with self._lock:
            candidates = sorted(self._wanted) if near is None else around(near, 1, self._wanted)
            ready = [
                b for b in candidates if b not in self._claimed and self._decoded.issuperset(around(b, 1, self._wanted))
            ]
            self._claimed.update(ready)
        return ready

    def on_decoded(self, block: Cell) -> None:
        with self._lock:
            self._decoded.add(block)
        for cell in self._layout.blocks[block]:
            self._previews.pop(cell, None)
        for ready in self.claim_ready(block):
            self.finish(ready)

    def on_preview(self, block: Cell, scores: list[Scores]) -> None:
        self._previews.update(zip(self._layout.blocks[block], scores, strict=True))
        if tile := self._tile(block, self._trace(block)):
            self._on_tile(replace(tile, final=False))

    def finish(self, block: Cell) -> None:
        if stored := self._memory.outlines(self._recipe, block):
            shapes = list(shapely.get_parts(shapely.from_wkb(stored)))
        else:
            # At the rim of a drawn area, neighbours are missing that a later run will add.
            lasting = self._decoded.issuperset(around(block, 1, self._layout.blocks))
            shapes = self._trace(block)
            if lasting:
                self._memory.put_outlines(self._recipe, block, shapely.GeometryCollection(shapes).wkb)
        if (tile := self._tile(block, shapes)) and self._is_watched(tile):
            self._on_tile(replace(tile, final=False))
        for ready, beside in self._claim_mendable(block, tile):
            self._on_tile(mend_seams(ready, beside, self._smallest * self._sample_px**2))

    def _claim_mendable(self, block: Cell, tile: Tile | None) -> list[tuple[Tile, list[Tile]]]:
        """Note a traced block. Returns the tiles whose neighbours are now all traced, each with those."""
        claimed = []
        with self._lock:
            self._traced[block] = tile
            for other in around(block, 1, self._unmended):
                if all(each in self._traced for each in around(other, 1, self._wanted)):
                    self._unmended.remove(other)
                    if ready := self._traced[other]:
                        claimed.append(
                            (ready, [each for b in around(other, 1, self._wanted) if (each := self._traced[b])])
                        )
            for other in around(block, 2, self._traced):
                if not around(other, 1, self._unmended):
                    del self._traced[other]
        return claimed

    def _tile(self, block: Cell, shapes: list[shapely.Geometry]) -> Tile | None:
        xs, ys = self._span(block, 0).places, self._span(block, 1).places
        named = zip(self._card.class_names, shapes, strict=False)
        outlines = {name: shape for name, shape in named if name != self._card.background and not shape.is_empty}
        return Tile(shapely.box(xs[0], ys[0], xs[-1], ys[-1]), outlines) if len(xs) > 1 and len(ys) > 1 else None

    def _span(self, block: Cell, axis: int) -> Span:
        count, start = max(2, int(self._layout.size_px[axis] / self._sample_px)), block[axis] * self._block_samples
        own = range(start, min(start + self._block_samples + 1, count))
        places = (np.array(own) + 0.5) * self._sample_px
        if len(own):
            places[0] = round(places[0]) if start else 0
            places[-1] = round(places[-1]) if own.stop < count else self._layout.size_px[axis]
        return Span(own, range(max(0, start - self._margin), min(own.stop + self._margin, count)), places, count)

    def _trace(self, block: Cell) -> list[shapely.Geometry]:
        across, down, card = self._span(block, 0), self._span(block, 1), self._card
        if len(across.own) < 2 or len(down.own) < 2:  # the block before reaches the slide's edge
            return []
        side = card.design.patch_size // SAMPLE_STEP
        cols, rows = (range(span.seen[0] // side, span.seen[-1] // side + 1) for span in (across, down))
        contours = Contours(
            across=across,
            down=down,
            scores={
                cell: scores for cell in itertools.product(cols, rows) if (scores := self._scores(cell)) is not None
            },
            tissue=self._tissue_at(across.seen, down.seen),
            classes=len(card.classes),
            background=None if card.background is None else card.class_names.index(card.background),
            patch_size=card.design.patch_size,
            downsample=self._layout.grid.downsample,
            smallest=self._smallest,
            size_px=self._layout.size_px,
        )
        shapes = self._crew.call(contours.trace)
        if gaps := self._memory.gaps():
            unread = shapely.union_all(shapely.box(*np.round(gaps).T))
            return [tidy(shapely.difference(shape, unread, grid_size=1)) for shape in shapes]
        return shapes

    def _scores(self, cell: Cell) -> Scores | None:
        final = self._memory.scores(cell)
        return self._previews.get(cell) if final is None else final

    def _tissue_at(self, cols: range, rows: range) -> NDArray[np.uint8]:
        step = self._sample_px / self._layout.tissue.downsample
        xs, ys = (((np.array(samples) + 0.5) * step - 0.5).astype(np.float32) for samples in (cols, rows))
        across, down = np.meshgrid(xs, ys)
        return np.asarray(cv2.remap(self._soft_tissue, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


def _warm_up() -> None:
    """Calling it imports all that tracing needs."""
    cv2.setNumThreads(1)
