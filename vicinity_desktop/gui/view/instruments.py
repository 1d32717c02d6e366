"""What floats above the slide: the scale bar, the overview map and the colour bar."""

import math

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter

from vicinity_desktop.gui.theme import ACCENT, length_text, pen
from vicinity_desktop.gui.view.camera import Camera, Point
from vicinity_desktop.slides.slide import Slide

_MARGIN = 12
_OVERVIEW_SIDE = 150
_PLATE = QColor(255, 255, 255, 225)
_INK = "#202020"
_CENTRED = Qt.AlignmentFlag.AlignCenter


def plate(painter: QPainter, rect: QRectF) -> None:
    """A backing on which dark text can be read over any tissue."""
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(_PLATE)
    painter.drawRoundedRect(rect, 4, 4)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.setPen(pen(_INK, 2))


def caption(painter: QPainter, middle: QPointF, text: str) -> None:
    rect = QRectF(0, 0, painter.fontMetrics().horizontalAdvance(text) + 14, painter.fontMetrics().height() + 6)
    rect.moveCenter(middle)
    plate(painter, rect)
    painter.drawText(rect, _CENTRED, text)


def scale_bar(camera: Camera, mpp: float | None) -> tuple[float, str]:
    """A round length: its width on screen and its text."""
    unit = camera.scale * (mpp or 1)
    power = 10 ** math.floor(math.log10(160 * unit))
    length = max(step * power for step in (1, 2, 5) if step * power <= 160 * unit * 1.000001)
    return length / unit, length_text(length) if mpp else f"{length:g} px"


def paint_scale_bar(painter: QPainter, camera: Camera, mpp: float | None) -> None:
    width, text = scale_bar(camera, mpp)
    rect = QRectF(_MARGIN, camera.height - _MARGIN - 32, width + 20, 32)
    plate(painter, rect)
    painter.fillRect(QRectF(rect.left() + 10, rect.bottom() - 9, width, 3), _INK)
    painter.drawText(rect.adjusted(0, 0, 0, -9), _CENTRED, text)


def paint_colour_bar(painter: QPainter, camera: Camera, ramp: QImage, highest: float) -> None:
    rect = QRectF(camera.width - _MARGIN - 190, camera.height - _MARGIN - 58, 190, 58)
    plate(painter, rect)
    inner = rect.adjusted(10, 3, -10, -3)
    painter.drawImage(QRectF(inner.left(), rect.top() + 24, inner.width(), 10), ramp)
    painter.drawText(inner, Qt.AlignmentFlag.AlignHCenter, "Share of attention")
    painter.drawText(inner, Qt.AlignmentFlag.AlignBottom, "0")
    painter.drawText(inner, Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignRight, f"{highest:.1%}")


def overview_rect(camera: Camera, slide: Slide) -> QRectF:
    """Empty while all of the slide is in view."""
    if QRectF(QPointF(*camera.box[:2]), QPointF(*camera.box[2:])).contains(
        QRectF(0, 0, slide.width_px, slide.height_px)
    ):
        return QRectF()
    shrink = _OVERVIEW_SIDE / max(slide.width_px, slide.height_px)
    width, height = max(12, slide.width_px * shrink), max(12, slide.height_px * shrink)
    return QRectF(camera.width - _MARGIN - width, _MARGIN, width, height)


def overview_point(rect: QRectF, slide: Slide, position: QPointF) -> Point:
    offset = position - rect.topLeft()
    return offset.x() / rect.width() * slide.width_px, offset.y() / rect.height() * slide.height_px


def paint_overview(painter: QPainter, camera: Camera, slide: Slide, picture: QImage | None) -> None:
    if (rect := overview_rect(camera, slide)).isEmpty():
        return
    painter.fillRect(rect, "white")
    if picture:
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(rect, picture)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.setPen(pen("grey", 1))
    painter.drawRect(rect)
    across, down = rect.width() / slide.width_px, rect.height() / slide.height_px
    left, top, right, bottom = camera.box
    view = QRectF(QPointF(left * across, top * down), QPointF(right * across, bottom * down)).translated(rect.topLeft())
    painter.setPen(pen(ACCENT, 1.5))
    painter.drawRect(view & rect)
    if view.width() < 8:
        x, y = view.center().x(), view.center().y()
        painter.setPen(pen(ACCENT, 0.7))
        painter.drawLines([QLineF(rect.left(), y, rect.right(), y), QLineF(x, rect.top(), x, rect.bottom())])
