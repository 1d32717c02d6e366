"""The patches of a training set: an index in memory, and pixels read on demand through a bounded cache."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cachetools
import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.learning.datasets import LabelledSlide
from vicinity_desktop.learning.labels import UNLABELLED, Truth
from vicinity_desktop.networks.card import Card
from vicinity_desktop.progress import Monitor
from vicinity_desktop.slides.grid import Cell, PatchGrid, read_mirrored
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Box, Pixels
from vicinity_desktop.slides.stain import normaliser
from vicinity_desktop.slides.tissue import detect_tissue

Layers = NDArray[np.uint8]
"""Height × width × 4: red, green, blue and label."""

_CENSUS_SIDE, _CENSUS_ROWS = 64, 8
_CACHE_BYTES = 1 << 30
_OPEN_SLIDES = 8


@dataclass(frozen=True)
class Patch:
    slide: int
    cell: Cell


class _OpenSlides(cachetools.LRUCache[int, tuple[Slide, Truth]]):
    def popitem(self) -> tuple[int, tuple[Slide, Truth]]:
        key, (slide, truth) = super().popitem()
        slide.close()
        return key, (slide, truth)


def label_census(truth: Truth, grid: PatchGrid, label_count: int) -> NDArray[np.float32]:
    """Rows × columns × labels: the share of each patch that each label covers."""
    rows, cols = grid.shape
    side, shares = _CENSUS_SIDE, np.zeros((rows, cols, label_count), np.float32)
    for top in range(0, rows, _CENSUS_ROWS):
        band = shares[top : top + _CENSUS_ROWS]
        labels = truth.read(0, top * side, cols * side, len(band) * side, downsample=grid.patch_px / side)
        for label in np.flatnonzero(cv2.calcHist([labels], [0], None, [256], [0, 256])[:label_count]):
            band[..., label] = cv2.resize(
                (labels == label).astype(np.float32), (cols, len(band)), interpolation=cv2.INTER_AREA
            )
    return shares


class PatchIndex:
    """Labelled patches, and the tissue patches within their reach. Any thread may use it."""

    def __init__(self, slides: Sequence[LabelledSlide], names: Sequence[str], card: Card, monitor: Monitor) -> None:
        self.slides, self.names, self.design, self._notice = slides, names, card.design, monitor.notice
        self._open = _OpenSlides(_OPEN_SLIDES)
        self._tiles: cachetools.LRUCache[Patch, Layers] = cachetools.LRUCache(_CACHE_BYTES, lambda tile: tile.nbytes)
        self.grids: list[PatchGrid] = []
        self.patches: list[Patch] = []
        self._numbers: list[NDArray[np.int32]] = []
        self._normalisers: dict[int, Callable[[Pixels], Pixels]] = {}
        self._lock = threading.Lock()
        shares = []
        for number in range(len(slides)):
            monitor.step("Reading the labels", number, len(slides))
            slide, truth = self._opened(number)
            grid = PatchGrid.over(slide, mpp=card.mpp, patch_size=card.design.patch_size)
            census = label_census(truth, grid, len(names))
            labelled = np.asarray(census.any(axis=-1))
            in_reach = cv2.dilate(labelled.view(np.uint8), np.ones((card.design.side,) * 2, np.uint8)) > 0
            tissue = labelled if labelled.all() and not card.stain_target else detect_tissue(slide).patches(grid)
            if card.stain_target:
                self._normalisers[number] = normaliser(partial(grid.read_patches, slide), tissue, card.stain_target)
            kept = labelled | (in_reach & tissue)
            numbers = np.full(grid.shape, -1, np.int32)
            numbers[kept] = len(self.patches) + np.arange(kept.sum())
            self._numbers.append(np.pad(numbers, card.design.radius, constant_values=-1))
            self.grids.append(grid)
            self.patches += [Patch(number, (col, row)) for row, col in np.argwhere(kept).tolist()]
            shares.append(census[kept])
        self.shares = np.concatenate(shares)
        """Patches × labels."""
        self.slide_of = np.array([patch.slide for patch in self.patches], np.intp)

    def _opened(self, number: int) -> tuple[Slide, Truth]:
        if number not in self._open:
            labelled = self.slides[number]
            slide = Slide(labelled.path, mpp=labelled.mpp)
            self._open[number] = slide, labelled.labels.load(self.names, (slide.width_px, slide.height_px))
        return self._open[number]

    def neighbours(self, patch: Patch) -> NDArray[np.int32]:
        """Side × side patch numbers around a patch, with -1 where there is none."""
        col, row = patch.cell
        return self._numbers[patch.slide][row : row + self.design.side, col : col + self.design.side].copy()

    def seen_from(self, numbers: NDArray[np.intp]) -> NDArray[np.intp]:
        """The patches that any of these can attend to."""
        seen = np.zeros(len(self.patches) + 1, bool)  # the last takes the empty slots
        for number in numbers:
            seen[np.delete(self.neighbours(self.patches[number]), self.design.side**2 // 2)] = True
        return np.flatnonzero(seen[:-1])

    def tile(self, patch: Patch) -> Layers:
        """A patch's pixels and labels, cut short at the slide's edge."""
        with self._lock:
            if patch not in self._tiles:
                slide, truth = self._opened(patch.slide)
                grid = self.grids[patch.slide]
                x, y = (index * grid.patch_size for index in patch.cell)
                rectangle = x, y, min(grid.patch_size, grid.width - x), min(grid.patch_size, grid.height - y)
                gaps: list[Box] = []
                pixels = slide.read(*rectangle, downsample=grid.downsample, gaps=gaps)
                labels = truth.read(*rectangle, downsample=grid.downsample)
                if gaps:
                    labels[:] = UNLABELLED
                    self._notice(
                        f"{slide.path}: a damaged patch near x={gaps[0][0]:.0f}, y={gaps[0][1]:.0f} is left out."
                    )
                self._tiles[patch] = np.dstack([self._normalisers.get(patch.slide, np.asarray)(pixels), labels])
            return self._tiles[patch]

    def whole_patch(self, number: int) -> Layers:
        """As inference cuts it."""
        patch, size = self.patches[number], self.design.patch_size
        return self.window(patch.slide, patch.cell[0] * size, patch.cell[1] * size, size)

    def window(self, slide: int, x: int, y: int, side: int) -> Layers:
        """Any square in the model's pixels, mirrored past the slide's edge."""
        grid = self.grids[slide]
        return read_mirrored(partial(self._assemble, slide), (grid.width, grid.height), x, y, side, side)

    def _assemble(self, slide: int, x: int, y: int, width: int, height: int) -> Layers:
        size = self.design.patch_size
        cols, rows = (
            range(start // size, (start + length - 1) // size + 1) for start, length in ((x, width), (y, height))
        )
        whole = np.vstack([np.hstack([self.tile(Patch(slide, (col, row))) for col in cols]) for row in rows])
        return whole[y % size :, x % size :][:height, :width]

    def point_with(self, patch: Patch, label: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """x and y of a pixel of `label` in a patch, in the model's pixels."""
        labels = self.tile(patch)[::2, ::2, 3]
        matches = np.argwhere(labels == label)
        offset = matches[rng.integers(len(matches))][::-1] * 2 if len(matches) else np.array(labels.shape[::-1])
        return np.asarray(np.array(patch.cell) * self.design.patch_size + offset)

    def close(self) -> None:
        while self._open:
            self._open.popitem()
