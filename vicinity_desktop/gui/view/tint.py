"""A map of values, laid over the slide in colour."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.annotations.drawing import Layer
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.source import Box

_LEVELS = np.arange(256)[:, None] / 255
_RGB = np.array([0, 225, 215])
_ALPHA = 0.7 * _LEVELS
_PALETTE = np.hstack([_RGB * _ALPHA, 255 * _ALPHA]).astype(np.uint8)
"""From clear to turquoise, which neither H&E nor a selection has. Premultiplied."""


@dataclass(frozen=True, eq=False)
class Tint:
    values: NDArray[np.uint8]
    point_px: float
    """Slide pixels to one value."""
    grid: PatchGrid
    """Whose last patches may reach past the slide."""
    smooth: bool

    def signature(self, box: Box) -> object:
        return self

    def draw(self, x: int, y: int, side: int, downsample: float) -> Layer | None:
        step = downsample / self.point_px
        to_map = np.array([[step, 0, (x + 0.5) * step - 0.5], [0, step, (y + 0.5) * step - 0.5]])
        how = (cv2.INTER_LINEAR if self.smooth else cv2.INTER_NEAREST) | cv2.WARP_INVERSE_MAP
        values = np.asarray(cv2.warpAffine(self.values, to_map, (side, side), flags=how), np.uint8)
        scale = self.grid.downsample / downsample
        values[max(0, round(self.grid.height * scale) - y) :] = values[
            :, max(0, round(self.grid.width * scale) - x) :
        ] = 0
        return _PALETTE.take(values, axis=0) if values.any() else None
