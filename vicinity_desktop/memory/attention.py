"""What each patch attended to, read from the slide's memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.memory.ellipses import Ellipse, fit_ellipses
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.memory.teaching import Scores, chances_of
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import Cell, PatchGrid

_FITS_AT_ONCE = 128


@dataclass(frozen=True)
class PatchAttention:
    cell: Cell
    heads: NDArray[np.float32]
    """Heads × side × side, with the patch in the middle."""
    present: NDArray[np.bool_]
    """Side × side: the slots that it could attend to."""
    ellipse: Ellipse | None
    """None for a patch with no neighbour."""

    @property
    def mean(self) -> NDArray[np.float32]:
        return np.asarray(self.heads.mean(axis=0))

    def most_attended(self, count: int) -> list[tuple[Cell, float]]:
        """Neighbours with their share of the attention, largest first."""
        mean, radius = self.mean, len(self.present) // 2
        slots = sorted(np.argwhere(self.present).tolist(), key=lambda slot: -mean[slot[0], slot[1]])[:count]
        return [
            ((self.cell[0] + col - radius, self.cell[1] + row - radius), float(mean[row, col])) for row, col in slots
        ]


def class_chances(scores: Scores) -> NDArray[np.float64]:
    """The mean probability of each class over a patch."""
    chances = chances_of(scores).mean(axis=(1, 2))
    return np.asarray(chances / chances.sum())


class AttentionMaps:
    """Any thread may use it, also while a run is filling the memory."""

    def __init__(self, memory: SlideMemory, grid: PatchGrid) -> None:
        self.memory, self.grid = memory, grid
        self._patches: NDArray[np.bool_] | None = None

    def at(self, cell: Cell) -> PatchAttention | None:
        """None where there is no tissue, or no result yet."""
        if (heads := self.memory.attention(cell)) is None:
            return None
        present = self._present(cell, heads.shape[-1])
        ellipse = fit_ellipses(heads.mean(axis=0)[None], present[None])[0] if heads.any() else None
        return PatchAttention(cell, heads, present, ellipse)

    def _present(self, cell: Cell, side: int) -> NDArray[np.bool_]:
        if self._patches is None:
            tissue = self.memory.tissue()
            assert tissue is not None, "tissue is found before any patch is decoded"
            self._patches = np.pad(tissue.patches(self.grid), side // 2)
        present = self._patches[cell[1] : cell[1] + side, cell[0] : cell[0] + side].copy()
        present[side // 2, side // 2] = False
        return present

    def ellipses(self, monitor: Monitor = UNWATCHED) -> dict[Cell, Ellipse]:
        """Of every decoded patch that has a neighbour."""
        cells, found = sorted(self.memory.decoded_cells()), dict[Cell, Ellipse]()
        for start in range(0, len(cells), _FITS_AT_ONCE):
            monitor.step("Fitting ellipses", start, len(cells))
            stored = ((cell, self.memory.attention(cell)) for cell in cells[start : start + _FITS_AT_ONCE])
            if maps := {cell: heads.mean(axis=0) for cell, heads in stored if heads is not None and heads.any()}:
                present = np.stack([self._present(cell, len(each)) for cell, each in maps.items()])
                found.update(zip(maps, fit_ellipses(np.stack(list(maps.values())), present), strict=True))
        return found
