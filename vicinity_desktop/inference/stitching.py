"""Patches' scores joined into one field in which their borders do not show."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.memory.teaching import SCORE_STEP, Scores
from vicinity_desktop.slides.grid import Cell

Field = NDArray[np.float32]
"""Classes × height × width, in logarithms of probabilities."""

SAMPLE_STEP = 4
"""The model's pixels between two samples of a field."""

_SMOOTHING_SAMPLES = 1.2
_SHORT_RAMP, _LONG_RAMP = 6, 28  # in samples, and never more than half a patch
_JUMP_SMOOTHING_SAMPLES = 4.0


def stitch(
    scores_of: Callable[[Cell], Scores | None], cols: range, rows: range, *, classes: int, patch_size: int
) -> tuple[Field, NDArray[np.bool_]]:
    """The field over some samples, and which of them lie in a patch that has scores."""
    side = patch_size // SAMPLE_STEP
    first_col, first_row = cols.start // side, rows.start // side
    present = np.zeros(((rows.stop - 1) // side + 1 - first_row, (cols.stop - 1) // side + 1 - first_col), bool)
    field = np.zeros((classes, len(rows), len(cols)), np.float32)
    for row, col in np.ndindex(present.shape):
        if (scores := scores_of((first_col + col, first_row + row))) is None:
            continue
        present[row, col] = True
        if scores.shape[-1] != side:
            scores = np.stack([cv2.resize(each.astype(np.float32), (side, side)) for each in scores])
        left, top = (first_col + col) * side - cols.start, (first_row + row) * side - rows.start
        part = scores[:, max(0, -top) : len(rows) - top, max(0, -left) : len(cols) - left]
        field[:, max(0, top) : top + side, max(0, left) : left + side] = part
    field *= -SCORE_STEP
    known = present[np.array(rows) // side - first_row][:, np.array(cols) // side - first_col]
    _blend_seams(field, known, range(side - cols.start % side, len(cols), side))
    _blend_seams(field.swapaxes(1, 2), known.T, range(side - rows.start % side, len(rows), side))
    for plane in field:
        cv2.GaussianBlur(plane, (0, 0), _SMOOTHING_SAMPLES, dst=plane)
    return field, known


def _blend_seams(field: Field, known: NDArray[np.bool_], seams: range) -> None:
    """Spread the jump at each seam over both sides: its broad part far, its detail over a few samples.

    Unlike a blur, this leaves the detail inside the patches as sharp as it was.
    """
    for seam in seams:
        jump = (field[..., seam] - field[..., seam - 1]) * (known[:, seam] & known[:, seam - 1])
        broad = cv2.GaussianBlur(jump, (0, 1), _JUMP_SMOOTHING_SAMPLES, borderType=cv2.BORDER_REPLICATE)
        for part, length in ((broad, _LONG_RAMP), (jump - broad, _SHORT_RAMP)):
            length = min(length, seams.step // 2)
            ramp = part[..., None] * (1 - (np.arange(length, dtype=np.float32) + 0.5) / length) / 2
            after, before = field[..., seam : seam + length], field[..., seam - 1 :: -1][..., :length]
            after -= ramp[..., : after.shape[-1]]
            before += ramp[..., : before.shape[-1]]
