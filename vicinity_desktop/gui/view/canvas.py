"""The slide on screen. It moves the camera, and hands other input to the tool in hand."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import (
    QFocusEvent,
    QImage,
    QKeyEvent,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPointingDevice,
    QResizeEvent,
    QTabletEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QGestureEvent, QGraphicsView, QPinchGesture

from vicinity_desktop.errors import SlideError
from vicinity_desktop.gui.view import instruments
from vicinity_desktop.gui.view.camera import Camera, Point, scale_for
from vicinity_desktop.gui.view.overlay import SETTLE_MS, Drawing, Outlines, Overlay
from vicinity_desktop.gui.view.slide_layer import SlideLayer
from vicinity_desktop.gui.view.tool import Pointer, Tool
from vicinity_desktop.gui.workspace import Workspace

Painting = Callable[[QPainter], None]
_WHEEL_ZOOM = 2 ** (1 / 3)
_CLICK_SLOP = 4
_ARROWS: dict[int, tuple[int, int]] = {
    Qt.Key.Key_Left: (1, 0),
    Qt.Key.Key_Right: (-1, 0),
    Qt.Key.Key_Up: (0, 1),
    Qt.Key.Key_Down: (0, -1),
}


class Canvas(pg.GraphicsView):
    moved = Signal()
    pointed = Signal(object)
    """The point under the mouse, or None."""
    menu_wanted = Signal(QPoint)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(background=None)
        self.workspace, self.camera = workspace, Camera()
        self.items_box = pg.ViewBox(enableMouse=False, enableMenu=False, invertY=True, defaultPadding=0)
        """For pyqtgraph items in slide pixels."""
        self.setCentralItem(self.items_box)
        self.setViewportUpdateMode(QGraphicsView.ViewportUpdateMode.FullViewportUpdate)
        self.setCacheMode(QGraphicsView.CacheModeFlag.CacheNone)
        self.setAcceptDrops(False)  # the window takes them
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.viewport().grabGesture(Qt.GestureType.PinchGesture)
        self.tool = Tool(self)
        self.instruments: list[Painting] = []
        self.show_outlines = True
        self._layers: tuple[SlideLayer, Overlay, Overlay] | None = None
        self._held: set[int] = set()
        self._fitted, self._erasing_pen, self._capturing = True, False, False
        self._drag: str | None = None
        self._pressed_at = self._last_at = QPointF()
        self._lingering: list[Painting] = []
        self._settled = QTimer(self, singleShot=True, interval=SETTLE_MS, timerType=Qt.TimerType.PreciseTimer)
        self._settled.timeout.connect(self.redraw)
        workspace.opened.connect(self._on_opened)
        workspace.changed.connect(self._restyle)
        workspace.look_changed.connect(self._restyle)
        workspace.resolution_changed.connect(lambda: self.look_through(self.camera))

    def redraw(self) -> None:
        self.viewport().update()

    def _on_opened(self) -> None:
        self.tool.cancel()
        self._layers, self._drag, self._lingering = None, None, []
        if session := self.workspace.session:
            wiring = session, self.redraw, self._report
            self._layers = (
                SlideLayer(*wiring),
                Overlay(*wiring, self._settled.start),
                Overlay(*wiring, self._settled.start),
            )
            self.fit()

    def _report(self, error: Exception) -> None:
        if isinstance(error, SlideError):
            self.workspace.warned.emit(str(error))
        else:
            self.workspace.failed.emit(error)

    def _restyle(self) -> None:
        if self._layers and (session := self.workspace.session):
            covered = self.tool.colors_tissue or self._layers[2].source
            look = replace(self.workspace.look, fill=self.workspace.look.fill and not covered)
            self._layers[1].source = Outlines.of(session.now, look, self.camera.pixel_ratio)
            self._layers[1].complete = False
            self.redraw()

    def set_extra(self, source: Drawing | None) -> None:
        """A second drawing above the outlines, which then lose their fill."""
        if self._layers:
            self._layers[2].source, self._layers[2].complete = source, False
            self._restyle()

    def set_outlines_shown(self, shown: bool) -> None:
        self.show_outlines = shown
        self.redraw()

    def set_tool(self, tool: Tool) -> None:
        self.tool.put_down()
        self.tool, self._drag = tool, None
        tool.take_up()
        self._update_cursor()
        self._restyle()

    def linger(self, painting: Painting) -> None:
        """Keep showing a stroke until the edits made so far are on screen."""
        self._lingering.append(painting)
        if self.workspace.session:
            self.workspace.session.run(lambda _: None, lambda _: self.redraw())

    @property
    def shows_slide(self) -> bool:
        """Whether the last frame lacked none of the slide's own tiles."""
        return self._layers is not None and self._layers[0].complete

    @property
    def is_complete(self) -> bool:
        """Whether the last frame showed everything there is to show."""
        return self._layers is not None and all(layer.complete for layer in self._layers)

    # The camera

    def look_through(self, camera: Camera) -> None:
        if session := self.workspace.session:
            self.camera, self._fitted = camera.kept_on(session.slide), False
            left, top, right, bottom = self.camera.box
            self.items_box.setRange(xRange=(left, right), yRange=(top, bottom), padding=0)
            self.moved.emit()
            self.redraw()

    def _sized(self) -> Camera:
        size = self.viewport().size()
        return replace(
            self.camera, width=max(1, size.width()), height=max(1, size.height()), pixel_ratio=self.devicePixelRatioF()
        )

    def fit(self) -> None:
        if session := self.workspace.session:
            self.look_through(self._sized().fitted(session.slide))
            self._fitted = True

    def zoom(self, factor: float, about: Point | None = None) -> None:
        if session := self.workspace.session:
            self.look_through(self.camera.zoomed(factor, about or (self.camera.x, self.camera.y), session.slide))

    def magnify(self, magnification: float) -> None:
        if self.workspace.session and (scale := scale_for(magnification, self.workspace.session.slide)):
            self.zoom(self.camera.scale / scale)

    def centre_on(self, point: Point) -> None:
        self.look_through(replace(self.camera, x=point[0], y=point[1]))

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if hasattr(self, "_fitted"):  # pyqtgraph calls it while it is being built
            self.fit() if self._fitted else self.look_through(self._sized())

    # Painting

    def drawBackground(self, painter: QPainter, rect: QRectF) -> None:
        painter.fillRect(rect, self.palette().dark() if self._layers else self.palette().window())
        if not self._layers:
            return
        if self.devicePixelRatioF() != self.camera.pixel_ratio:  # moved to another screen
            self.camera = self._sized()
            self._restyle()
        slide, outlines, extra = self._layers
        painter.save()
        painter.scale(1 / self.camera.pixel_ratio, 1 / self.camera.pixel_ratio)
        slide.paint(painter, self.camera)
        if Qt.Key.Key_H not in self._held:
            if self.show_outlines:
                outlines.paint(painter, self.camera)
            extra.paint(painter, self.camera)
        painter.restore()
        if (
            (outlines.complete or not self.show_outlines)
            and self.workspace.session
            and not self.workspace.session.pending
        ):
            self._lingering.clear()

    def drawForeground(self, painter: QPainter, _: QRectF) -> None:
        if not self._layers or not (session := self.workspace.session):
            return
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if Qt.Key.Key_H not in self._held:
            in_hand = [self.tool.paint] if self.tool.in_pictures or not self._capturing else []
            for painting in (*self._lingering, *in_hand, *self.instruments):
                painter.save()
                painting(painter)
                painter.restore()
        instruments.paint_scale_bar(painter, self.camera, session.slide.mpp)
        if not self._capturing:
            instruments.paint_overview(painter, self.camera, session.slide, self._layers[0].overview)

    def picture(self) -> QImage:
        """The view with its scale bar, without the overview map or the brush."""
        self._capturing = True
        try:
            return cast(QImage, self.viewport().grab().toImage())
        finally:
            self._capturing = False

    # Input

    def _pointer(self, event: QMouseEvent) -> Pointer:
        keys = event.modifiers()
        return Pointer(
            point=self.camera.to_slide(event.position()),
            alt=bool(keys & Qt.KeyboardModifier.AltModifier) or self._erasing_pen,
            shift=bool(keys & Qt.KeyboardModifier.ShiftModifier),
            control=bool(keys & Qt.KeyboardModifier.ControlModifier),
        )

    def _update_cursor(self) -> None:
        panning = self._drag == "pan" or Qt.Key.Key_Space in self._held
        self.viewport().setCursor(Qt.CursorShape.ClosedHandCursor if panning else self.tool.cursor)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.setFocus()
        if self._drag or not (session := self.workspace.session):
            return
        self._pressed_at = self._last_at = event.position()
        if event.button() == Qt.MouseButton.RightButton:
            self.tool.context_click(self._pointer(event))
            self.menu_wanted.emit(event.globalPosition().toPoint())
        elif event.button() == Qt.MouseButton.MiddleButton or Qt.Key.Key_Space in self._held:
            self._drag = "pan"
        elif instruments.overview_rect(self.camera, session.slide).contains(event.position()):
            self._drag = "overview"
            self.mouseMoveEvent(event)
        elif event.button() == Qt.MouseButton.LeftButton:
            self._drag = "tool" if self.tool.press(self._pointer(event)) else "click"
        self.redraw()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not (session := self.workspace.session):
            return
        position = event.position()
        if self._drag == "click" and (position - self._pressed_at).manhattanLength() > _CLICK_SLOP:
            self._drag, self._last_at = "pan", self._pressed_at
            self._update_cursor()
        if self._drag == "pan":
            self.look_through(self.camera.panned(position - self._last_at))
        elif self._drag == "overview":
            if not (rect := instruments.overview_rect(self.camera, session.slide)).isEmpty():
                self.centre_on(instruments.overview_point(rect, session.slide, position))
        elif self._drag == "tool":
            self.tool.drag(self._pointer(event))
            self.redraw()
        self._last_at = position
        self.tool.hover(self._pointer(event))
        self.pointed.emit(self.camera.to_slide(position))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.buttons() & (Qt.MouseButton.LeftButton | Qt.MouseButton.MiddleButton):
            return
        drag, self._drag = self._drag, None
        if drag == "tool":
            self.tool.release(self._pointer(event))
        elif drag == "click":
            self.tool.click(self._pointer(event))
        self._update_cursor()
        self.redraw()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton or not self.tool.double_click(self._pointer(event)):
            self.mousePressEvent(event)
        self.redraw()

    def leaveEvent(self, _: QEvent) -> None:
        self.tool.hover(None)
        self.pointed.emit(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        notches = (event.angleDelta().y() or event.angleDelta().x()) / 120  # Alt turns the wheel sideways
        if not (event.modifiers() & Qt.KeyboardModifier.AltModifier and self.tool.resize(_WHEEL_ZOOM**notches)):
            self.zoom(_WHEEL_ZOOM**notches, self.camera.to_slide(event.position()))

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom(max(0.1, 1 + event.value()), self.camera.to_slide(event.position()))
            return True
        if isinstance(event, QGestureEvent) and isinstance(
            pinch := event.gesture(Qt.GestureType.PinchGesture), QPinchGesture
        ):
            self.zoom(pinch.scaleFactor() or 1, self.camera.to_slide(self.mapFromGlobal(pinch.centerPoint())))
            return True
        if isinstance(event, QTabletEvent):  # it comes again as a mouse event
            erasing = event.pointerType() == QPointingDevice.PointerType.Eraser
            self._erasing_pen = erasing and event.type() != QEvent.Type.TabletRelease
        return bool(super().viewportEvent(event))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = event.key()
        if key in (Qt.Key.Key_Space, Qt.Key.Key_H):
            self._hold(self._held | {key})
        elif key in _ARROWS:
            self.look_through(self.camera.panned(QPointF(*_ARROWS[key]) * self.camera.height / 8))
        else:
            event.ignore()

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        if not event.isAutoRepeat():
            self._hold(self._held - {event.key()})

    def focusOutEvent(self, _: QFocusEvent) -> None:
        self._hold(set())

    def _hold(self, keys: set[int]) -> None:
        self._held = keys
        self.items_box.setVisible(Qt.Key.Key_H not in keys)
        self._update_cursor()
        self.redraw()
