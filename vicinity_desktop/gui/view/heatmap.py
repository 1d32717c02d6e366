"""An attention map in colour, with its ellipse and focus arrow."""

import math
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPainterPath, QTransform

from vicinity_desktop.gui.theme import pen
from vicinity_desktop.memory.ellipses import Ellipse


@cache
def ramp() -> NDArray[np.uint8]:
    """256 × RGB, from little attention to much."""
    colors = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS)
    return np.ascontiguousarray(colors.reshape(256, 3)[:, ::-1], np.uint8)


def colored(weights: NDArray[np.float32], present: NDArray[np.bool_], *, see_through: bool) -> NDArray[np.uint8]:
    """Side × side × straight RGBA, scaled to the map's own peak. Absent slots are clear."""
    shares = weights / (weights.max() or 1)
    alpha = (50 + 140 * shares**0.7 if see_through else 255) * present
    return np.dstack([ramp()[(255 * shares).astype(np.uint8)], alpha.astype(np.uint8)])


def paint_focus(painter: QPainter, patch: QRectF, ellipse: Ellipse | None, *, weight: float = 2) -> None:
    """The attending patch's frame, its 90% ellipse, and an arrow from its centre to the ellipse's."""
    path = QPainterPath()
    path.addRect(patch)
    if ellipse:
        start = patch.center()
        end = start + QPointF(ellipse.x, ellipse.y) * patch.width()
        outline = QPainterPath()
        outline.addEllipse(QPointF(), ellipse.semi_major * patch.width(), ellipse.semi_minor * patch.width())
        path.addPath(QTransform().translate(end.x(), end.y()).rotate(math.degrees(ellipse.angle)).map(outline))
        shaft = QLineF(end, start)
        for turn, length in (
            (0, shaft.length()),
            *((side, min(6 * weight, 0.6 * shaft.length())) for side in (-28, 28)),
        ):
            path.moveTo(end)
            path.lineTo(end + QLineF.fromPolar(length, shaft.angle() + turn).p2())
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for stroke in (pen("black", weight + 2), pen("white", weight)):
        painter.strokePath(path, stroke)
