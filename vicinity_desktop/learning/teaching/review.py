"""Where the model is unsure, and which proposal is most worth a look next."""

import heapq
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.annotations.content import Content, Picked
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.memory.teaching import chances_of
from vicinity_desktop.networks.card import Card
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.source import Box

_SIDE = 16
"""Points along a patch."""
_WINDOW = 2 * _SIDE
"""An area to look at is no wider, so that it can be judged at one magnification."""
_NONE = 255
_REMEMBERED = 6


@dataclass(frozen=True, eq=False)
class Doubt:
    """Maps of the whole slide, with `point_px` slide pixels to a point."""

    labels: NDArray[np.uint8]
    doubt: NDArray[np.uint8]
    """255 where the two likeliest classes tie, and 0 where one is certain."""
    point_px: float

    @classmethod
    def of(cls, memory: SlideMemory, grid: PatchGrid, card: Card, monitor: Monitor = UNWATCHED) -> Doubt:
        shape = grid.shape[0] * _SIDE, grid.shape[1] * _SIDE
        labels, doubt = np.full(shape, _NONE, np.uint8), np.zeros(shape, np.uint8)
        for col, row in memory.decoded_cells():
            monitor.check()
            if (scores := memory.scores((col, row))) is None:
                continue
            picks = (np.arange(_SIDE) * 2 + 1) * scores.shape[-1] // (2 * _SIDE)
            scores = np.ascontiguousarray(scores[:, picks][:, :, picks])
            best, second = chances_of(np.sort(scores, axis=0)[:2])
            place = np.s_[row * _SIDE : (row + 1) * _SIDE, col * _SIDE : (col + 1) * _SIDE]
            labels[place], doubt[place] = scores.argmin(axis=0), 255 * (1 - best + second) ** 2
        point_px = grid.patch_px / _SIDE
        if tissue := memory.tissue():
            rows, cols = (((np.arange(count) + 0.5) * point_px / tissue.downsample).astype(int) for count in shape)
            labels[~np.pad(tissue.mask, (0, 1)).take(rows, 0, mode="clip").take(cols, 1, mode="clip")] = _NONE
        doubt[labels == _NONE] = 0
        if card.background:
            labels[labels == card.class_names.index(card.background)] = _NONE
        return cls(labels, doubt, point_px)


@dataclass(frozen=True)
class _Area:
    label: int
    window_px: Box
    seed_px: tuple[float, float]
    """Its innermost point."""
    size_px2: float
    looks: NDArray[np.float32]

    @property
    def key(self) -> object:
        """Stays the same when teaching moves its outline."""
        return self.label, self.window_px


class Tour:
    """Leads from one area to the next. One thread at a time may use it."""

    def __init__(self) -> None:
        self._seen: set[object] = set()
        self._passed: set[int] = set()
        self._recent: deque[_Area] = deque(maxlen=_REMEMBERED)
        self._doubt: Doubt | None = None

    def _survey(self, doubt: Doubt, memory: SlideMemory) -> None:
        """Connected areas of one class within each window, with their summed doubt."""
        apart, self._passed = doubt.labels.copy(), set()
        apart[::_WINDOW] = apart[:, ::_WINDOW] = _NONE
        self._doubt, self._areas, count = doubt, np.zeros(apart.shape, np.int32), 0
        for label in np.flatnonzero(np.bincount(apart.ravel())[:_NONE]):
            found, numbers = cv2.connectedComponents((apart == label).view(np.uint8), connectivity=4)
            np.add(numbers, count, out=self._areas, where=numbers > 0)
            count += found - 1
        # Every border is doubtful, so it is the doubt inside an area that counts.
        inside = cv2.erode(doubt.doubt, np.ones((3, 3), np.uint8)) * 0.75 + doubt.doubt * 0.25 + 1
        worth = np.bincount(self._areas.ravel(), inside.ravel())[1:]
        self._numbers = np.argsort(-worth, kind="stable")
        self._worth, self._some_point = worth[self._numbers], np.zeros(count + 1, np.intp)
        self._some_point[self._areas.ravel()] = np.arange(self._areas.size)
        cells, summaries = memory.summaries()
        self._tile_of = {cell: number for number, cell in enumerate(map(tuple, cells.tolist()))}
        sample = summaries[:: len(summaries) // 1000 + 1].astype(np.float32)
        self._summaries, self._spread = summaries, sample.std(axis=0) + 0.1 * sample.std(axis=0).mean() + 1e-6

    def _area(self, rank: int) -> _Area:
        assert self._doubt is not None
        number = self._numbers[rank] + 1
        top, left = (int(each) // _WINDOW * _WINDOW for each in divmod(self._some_point[number], len(self._areas[0])))
        mask = self._areas[top : top + _WINDOW, left : left + _WINDOW] == number
        depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L1, 3)[1:-1, 1:-1]
        row, col = np.add(np.unravel_index(depth.argmax(), depth.shape), (top, left)).tolist()
        looks = self._summaries[self._tile_of[col // _SIDE, row // _SIDE]] / self._spread
        step = self._doubt.point_px
        window = round(left * step), round(top * step), round((left + _WINDOW) * step), round((top + _WINDOW) * step)
        seed = (col + 0.5) * step, (row + 0.5) * step
        return _Area(int(self._doubt.labels[row, col]), window, seed, mask.sum() * step**2, looks)

    def next(self, doubt: Doubt, memory: SlideMemory, content: Content, hidden: frozenset[str | None]) -> Picked | None:
        """The part of a proposal that is large, doubtful, unreviewed and unlike those just seen."""
        if doubt is not self._doubt:
            self._survey(doubt, memory)
        # Each further look at an area can only lower its worth, so the first to come through all of them is the best.
        queue: list[tuple[float, int, _Area | None, Picked | None]] = [
            (-worth, rank, None, None) for rank, worth in enumerate(self._worth.tolist()) if rank not in self._passed
        ]
        while queue:
            worth, rank, area, picked = heapq.heappop(queue)
            if area is None:
                area = self._area(rank)
                if area.key not in self._seen:
                    novelty = min((self._novelty(area, other) for other in self._recent), default=1)
                    heapq.heappush(queue, (worth * novelty, rank, area, None))
            elif picked is None:
                picked = content.pick_proposal_within(area.seed_px, area.window_px)
                if picked is None:
                    self._passed.add(rank)
                elif picked.identity.class_name not in hidden:
                    heapq.heappush(queue, (worth * min(1, picked.area_px2 / area.size_px2), rank, area, picked))
            else:
                self._seen.add(area.key)
                self._recent.append(area)
                return picked
        self._seen, self._passed = set(), set()
        return None

    @staticmethod
    def _novelty(area: _Area, other: _Area) -> float:
        unlike = 1 - np.exp(-np.mean((area.looks - other.looks) ** 2))
        return float(0.1 + 0.6 * unlike + 0.3 * (area.label != other.label))
