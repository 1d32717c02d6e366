"""From the scores in a slide's memory to outlines, block by block."""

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
from vicinity_desktop.annotations.specks import absorb_specks, best_labels
from vicinity_desktop.annotations.tracing import trace
from vicinity_desktop.inference.plan import BLOCK, Blocks, around
from vicinity_desktop.inference.stitching import SAMPLE_STEP, Field, stitch
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.slides.grid import Cell, PatchGrid
from vicinity_desktop.slides.tissue import Mask, Tissue

VERSION = 2  # raise it whenever the outlines or their export change: the slide memory keeps them
_TOLERANCE = 0.4  # in the model's pixels
_GLASS_SLOPE = 12.0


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
        self._lock = threading.Lock()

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
        (_, xs), (_, ys) = self._axis(block, 0), self._axis(block, 1)
        named = zip(self._card.class_names, shapes, strict=False)
        outlines = {name: shape for name, shape in named if name != self._card.background and not shape.is_empty}
        return Tile(shapely.box(xs[0], ys[0], xs[-1], ys[-1]), outlines) if len(xs) > 1 and len(ys) > 1 else None

    def _sample_count(self, axis: int) -> int:
        return max(2, int(self._layout.size_px[axis] / self._sample_px))

    def _axis(self, block: Cell, axis: int) -> tuple[range, NDArray[np.float64]]:
        """A block's samples along one axis, with the next block's first, and where they lie on the slide."""
        count, start = self._sample_count(axis), block[axis] * self._block_samples
        samples = range(start, min(start + self._block_samples + 1, count))
        places = (np.array(samples) + 0.5) * self._sample_px
        if len(samples):
            places[0] = round(places[0]) if start else 0
            places[-1] = round(places[-1]) if samples.stop < count else self._layout.size_px[axis]
        return samples, places

    def _trace(self, block: Cell) -> list[shapely.Geometry]:
        (own_cols, xs), (own_rows, ys) = self._axis(block, 0), self._axis(block, 1)
        if len(xs) < 2 or len(ys) < 2:  # the block before reaches the slide's edge
            return []
        cols, rows = (
            range(max(0, own.start - self._margin), min(own.stop + self._margin, self._sample_count(axis)))
            for axis, own in enumerate((own_cols, own_rows))
        )
        field, known = stitch(
            self._scores, cols, rows, classes=len(self._card.classes), patch_size=self._card.design.patch_size
        )
        field = self._with_glass(field, self._tissue_at(cols, rows) * known)
        labels = best_labels(field)
        cut = np.zeros(labels.shape, bool)
        cut[0] |= rows.start > 0
        cut[-1] |= rows.stop < self._sample_count(1)
        cut[:, 0] |= cols.start > 0
        cut[:, -1] |= cols.stop < self._sample_count(0)
        absorb_specks(labels, field, smallest=self._smallest, cut=cut)
        own = np.s_[
            ...,
            own_rows.start - rows.start : own_rows.stop - rows.start,
            own_cols.start - cols.start : own_cols.stop - cols.start,
        ]
        seams = shapely.box(xs[0], ys[0], xs[-1], ys[-1]).exterior - shapely.box(0, 0, *self._layout.size_px).exterior
        tolerance, smallest = _TOLERANCE * self._layout.grid.downsample, self._smallest * self._sample_px**2
        shapes = trace(labels[own], field[own], xs, ys, tolerance=tolerance, smallest=smallest, seams=seams)
        if gaps := self._memory.gaps():
            unread = shapely.union_all(shapely.box(*np.round(gaps).T))
            return [tidy(shapely.difference(shape, unread, grid_size=1)) for shape in shapes]
        return shapes

    def _scores(self, cell: Cell) -> Scores | None:
        final = self._memory.scores(cell)
        return self._previews.get(cell) if final is None else final

    def _tissue_at(self, cols: range, rows: range) -> NDArray[np.float32]:
        """The tissue mask, from 0 to 1, at some samples."""
        step = self._sample_px / self._layout.tissue.downsample
        xs, ys = (((np.array(samples) + 0.5) * step - 0.5).astype(np.float32) for samples in (cols, rows))
        across, down = np.meshgrid(xs, ys)
        soft = cv2.remap(self._soft_tissue, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(soft * np.float32(1 / 255), np.float32)

    def _with_glass(self, field: Field, tissue: NDArray[np.float32]) -> Field:
        """Outside the tissue, the background class wins. A model without one gets it as a last class."""
        glass = field.max(axis=0) + _GLASS_SLOPE * (0.5 - tissue)
        if self._card.background is None:
            return np.concatenate([field, glass[None]])
        background = field[self._card.class_names.index(self._card.background)]
        np.maximum(background, glass, out=background)
        return field
