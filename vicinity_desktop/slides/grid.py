"""A slide as the network sees it: a grid of square patches at the model's resolution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Box, Pixels

Cell = tuple[int, int]
"""Column and row in a grid."""


@dataclass(frozen=True)
class PatchGrid:
    """Patch (0, 0) starts at the slide's corner. `width` and `height` are in the model's pixels."""

    width: int
    height: int
    patch_size: int
    downsample: float
    """Slide pixels to one of the model's."""

    @classmethod
    def over(cls, slide: Slide, *, mpp: float, patch_size: int) -> PatchGrid:
        downsample = mpp / slide.require_mpp()
        return cls(*slide.size_at(downsample), patch_size, downsample)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return -(-self.height // self.patch_size), -(-self.width // self.patch_size)

    @property
    def patch_px(self) -> float:
        """The side of a patch in slide pixels."""
        return self.patch_size * self.downsample

    def cell_at(self, x_px: float, y_px: float) -> Cell:
        return int(x_px // self.patch_px), int(y_px // self.patch_px)

    def box_px(self, cell: Cell) -> Box:
        col, row = cell
        return col * self.patch_px, row * self.patch_px, (col + 1) * self.patch_px, (row + 1) * self.patch_px

    def read_patches(self, slide: Slide, cells: list[Cell], gaps: list[Box] | None = None) -> Pixels:
        """N × size × size × 3, from one read of the rectangle around `cells`. Damage is blank, and goes to `gaps`."""
        size = self.patch_size
        corners = np.array(cells) * size
        (x, y), (width, height) = corners.min(axis=0), np.ptp(corners, axis=0) + size
        read = partial(slide.read, downsample=self.downsample, gaps=[] if gaps is None else gaps)
        pixels = read_mirrored(read, (self.width, self.height), int(x), int(y), int(width), int(height))
        return np.stack([pixels[top : top + size, left : left + size] for left, top in corners - (x, y)])


def mirrored(indices: NDArray[np.intp], size: int) -> NDArray[np.intp]:
    """Fold any indices into range(size), as between two facing mirrors."""
    folded = indices % (2 * size)
    return np.where(folded < size, folded, 2 * size - 1 - folded)


def read_mirrored(
    read: Callable[[int, int, int, int], NDArray[Any]], size: tuple[int, int], x: int, y: int, width: int, height: int
) -> NDArray[Any]:
    """Read past an image's edge as its mirror image: a cut through tissue should not look like glass."""
    if x >= 0 and y >= 0 and x + width <= size[0] and y + height <= size[1]:
        return read(x, y, width, height)
    cols, rows = mirrored(np.arange(x, x + width), size[0]), mirrored(np.arange(y, y + height), size[1])
    left, top = int(cols.min()), int(rows.min())
    pixels = read(left, top, int(cols.max()) + 1 - left, int(rows.max()) + 1 - top)
    return np.asarray(pixels.take(rows - top, axis=0).take(cols - left, axis=1))
