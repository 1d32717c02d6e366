"""One block's outlines from the scores around it. Nothing else is read, so any process can do it."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.specks import absorb_specks, best_labels
from vicinity_desktop.annotations.tracing import Axis, trace
from vicinity_desktop.inference.stitching import SAMPLE_STEP, Field, stitch
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.slides.grid import Cell

_TOLERANCE = 0.4  # in the model's pixels
_GLASS_SLOPE = 12.0


@dataclass(frozen=True)
class Span:
    """A block along one axis, in samples of the whole slide's field."""

    own: range
    """With the next block's first."""
    seen: range
    """With a margin."""
    places: Axis
    """Where its own samples lie on the slide."""
    count: int
    """Of the whole slide."""

    @property
    def inner(self) -> slice:
        return slice(self.own.start - self.seen.start, self.own.stop - self.seen.start)


@dataclass(frozen=True, kw_only=True)
class Contours:
    across: Span
    down: Span
    scores: dict[Cell, Scores]
    tissue: NDArray[np.uint8]
    """The tissue mask, from 0 to 255, at the samples seen."""
    classes: int
    background: int | None
    patch_size: int
    downsample: float
    smallest: float
    """The smallest area that is kept, in samples."""
    size_px: tuple[int, int]

    def trace(self) -> list[shapely.Geometry]:
        """One geometry for each class. A model without a background class gets the glass as a last one."""
        cols, rows, xs, ys = self.across.seen, self.down.seen, self.across.places, self.down.places
        field, known = stitch(self.scores.get, cols, rows, classes=self.classes, patch_size=self.patch_size)
        field = self._with_glass(field, self.tissue * np.float32(1 / 255) * known)
        labels = best_labels(field)
        cut = np.zeros(labels.shape, bool)
        cut[0] |= rows.start > 0
        cut[-1] |= rows.stop < self.down.count
        cut[:, 0] |= cols.start > 0
        cut[:, -1] |= cols.stop < self.across.count
        absorb_specks(labels, field, smallest=self.smallest, cut=cut)
        own = np.s_[..., self.down.inner, self.across.inner]
        return trace(
            labels[own],
            field[own],
            xs,
            ys,
            tolerance=_TOLERANCE * self.downsample,
            smallest=self.smallest * (SAMPLE_STEP * self.downsample) ** 2,
            seams=shapely.box(xs[0], ys[0], xs[-1], ys[-1]).exterior - shapely.box(0, 0, *self.size_px).exterior,
        )

    def _with_glass(self, field: Field, tissue: NDArray[np.float32]) -> Field:
        """Outside the tissue, the background class wins."""
        glass = field.max(axis=0) + _GLASS_SLOPE * (0.5 - tissue)
        if self.background is None:
            return np.concatenate([field, glass[None]])
        np.maximum(field[self.background], glass, out=field[self.background])
        return field
