"""The slide-wide layer of miniature ellipses."""

import math

import cv2
import numpy as np

from vicinity_desktop.annotations.drawing import Layer
from vicinity_desktop.gui.attention import Attention
from vicinity_desktop.gui.view.layers import MakeDrawing, SlideWide
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.memory.ellipses import Ellipse
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Box

LONG_REACH, SHORT_REACH = (225, 30, 30, 255), (20, 70, 230, 255)
_HALO = (255, 255, 255, 255)
_BITS = 4


class Miniatures:
    """One in each patch, all to one scale: red where the area exceeds the slide's mean, blue where it is below."""

    def __init__(self, ellipses: dict[Cell, Ellipse], patch_px: float) -> None:
        self._patch_px = patch_px
        self._centres = (np.array(list(ellipses)) + 0.5) * patch_px
        self._fits = np.array([(e.x, e.y, e.semi_major, e.semi_minor, e.angle) for e in ellipses.values()])
        areas = self._fits[:, 2] * self._fits[:, 3]
        self._long = areas > areas.mean()
        self._fits[:, :4] *= 0.5 * patch_px / np.percentile(np.hypot(*self._fits[:, :2].T) + self._fits[:, 2], 90)

    def signature(self, box: Box) -> object:
        return self

    def draw(self, x: int, y: int, side: int, downsample: float) -> Layer | None:
        centres, patch = self._centres / downsample - (x, y), self._patch_px / downsample
        near = np.flatnonzero(((centres > -2 * patch) & (centres < side + 2 * patch)).all(axis=1))
        if not len(near):
            return None
        layer, thickness = np.zeros((side, side, 4), np.uint8), 1 + (patch > 24)
        for index in near:
            start = (centres[index] * (1 << _BITS)).astype(int)
            fit = (self._fits[index, :4] / downsample * (1 << _BITS)).astype(int)
            color, end = LONG_REACH if self._long[index] else SHORT_REACH, (start + fit[:2]).tolist()
            angle = math.degrees(self._fits[index, 4])
            for ink, width in [(_HALO, thickness + 2)] * (patch > 24) + [(color, thickness)]:
                cv2.ellipse(layer, end, fit[2:].tolist(), angle, 0, 360, ink, width, cv2.LINE_AA, _BITS)
            if patch > 16:
                cv2.arrowedLine(layer, start.tolist(), end, color, thickness, cv2.LINE_AA, _BITS, tipLength=0.3)
        return layer


def ellipse_layer(attention: Attention, workspace: Workspace) -> SlideWide:
    def prepare() -> MakeDrawing | None:
        maps, session = attention.maps, workspace.session
        if not (maps and session):
            return None
        return lambda: Miniatures(found, maps.grid.patch_px) if (found := maps.ellipses(session.monitor)) else None

    return SlideWide(prepare, "Red: looks far.  Blue: looks near.", "Segment the slide to see its attention.")
