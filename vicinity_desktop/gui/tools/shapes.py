"""Tools that trace a line or span a rectangle."""

import math
from collections.abc import Callable
from itertools import pairwise

import shapely
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QPainter, QPolygonF

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.shapes import repaired
from vicinity_desktop.gui.theme import length_text, pen
from vicinity_desktop.gui.tools.painting import apply_area
from vicinity_desktop.gui.tools.select import REACH
from vicinity_desktop.gui.view.camera import Point
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.instruments import caption
from vicinity_desktop.gui.view.tool import Pointer, Tool

_FREEHAND_STEP = 3


def paint_line(painter: QPainter, canvas: Canvas, points: list[Point]) -> None:
    line = canvas.camera.transform.map(QPolygonF([QPointF(*point) for point in points]))
    for stroke in (pen("black", 3), pen("#ffeb00", 1.5)):
        painter.setPen(stroke)
        painter.drawPolyline(line)


class _Gesture(Tool):
    cursor = Qt.CursorShape.CrossCursor

    def __init__(self, canvas: Canvas, done: Callable[[], object] = lambda: None) -> None:
        """`done` follows each finished shape."""
        super().__init__(canvas)
        self._done = done
        self._points: list[Point] = []

    def cancel(self) -> bool:
        points, self._points = self._points, []
        return bool(points)

    def _apart(self, first: Point, second: Point) -> float:
        """On screen."""
        return math.dist(first, second) / self.canvas.camera.scale


class _Tracing(_Gesture):
    """Drag freehand and let go, or click each vertex and double-click the last."""

    closed = False

    def __init__(self, canvas: Canvas, done: Callable[[], object] = lambda: None) -> None:
        super().__init__(canvas, done)
        self._keys = Pointer(point=(0, 0))
        self._clicking = False
        self._at: Point | None = None

    def press(self, pointer: Pointer) -> bool:
        if not self._points:
            self._keys, self._clicking = pointer, False
        elif self.closed and len(self._points) > 2 and self._apart(pointer.point, self._points[0]) <= REACH:
            return self.confirm()
        self._points.append(pointer.point)
        return True

    def drag(self, pointer: Pointer) -> None:
        if self._points and self._apart(pointer.point, self._points[-1]) >= _FREEHAND_STEP:
            self._points.append(pointer.point)

    def release(self, pointer: Pointer) -> None:
        if self._clicking or not self._points:
            return
        if sum(self._apart(*pair) for pair in pairwise(self._points)) > 2 * REACH:
            self._points.append(pointer.point)
            self.confirm()
        else:  # a click, however shaky
            self._points, self._clicking = self._points[:1], True

    def hover(self, pointer: Pointer | None) -> None:
        self._at = pointer.point if pointer else None
        if self._points:
            self.canvas.redraw()

    def double_click(self, pointer: Pointer) -> bool:
        return self.confirm()

    def confirm(self) -> bool:
        points, self._points = self._points, []
        if len(points) > 1 + self.closed:
            self._finish(points, self._keys)
            self._done()
        return bool(points)

    def step_back(self) -> bool:
        return bool(self._points and self._points.pop())

    def paint(self, painter: QPainter) -> None:
        if self._points:
            paint_line(
                painter, self.canvas, [*self._points, self._at or self._points[-1], *self._points[: self.closed]]
            )

    def _finish(self, points: list[Point], keys: Pointer) -> None:
        raise NotImplementedError


class Polygon(_Tracing):
    hint = "Drag freehand, or click each corner and double-click to end. Alt erases."
    closed = True

    def _finish(self, points: list[Point], keys: Pointer) -> None:
        tolerance = 0.3 * self.canvas.camera.scale
        apply_area(
            self.workspace,
            "Polygon",
            lambda: repaired(shapely.Polygon(points)).simplify(tolerance),
            keys,
            extend=False,
            select=True,
        )


class Split(_Tracing):
    hint = "Draw a line right across a region to cut it. With a selection, only that is cut."

    def _finish(self, points: list[Point], keys: Pointer) -> None:
        hidden = self.workspace.look.hidden
        self.workspace.edit(
            "Split",
            lambda draft, selection: edits.split(draft, shapely.LineString(points), selection, hidden=hidden),
            lambda count: self.workspace.told.emit(
                "" if count else "Nothing was cut: start and end the line outside the region."
            ),
        )


class _Spanning(_Gesture):
    """One drag from a start to an end."""

    _keys = Pointer(point=(0, 0))

    def press(self, pointer: Pointer) -> bool:
        self._points, self._keys = [pointer.point] * 2, pointer
        return True

    def drag(self, pointer: Pointer) -> None:
        if self._points:
            self._points[1] = pointer.point


class Rectangle(_Spanning):
    hint = "Drag a rectangle. Shift makes a square. Alt erases."

    def drag(self, pointer: Pointer) -> None:
        super().drag(pointer)
        if pointer.shift and self._points:
            (left, top), (right, bottom) = self._points
            side = max(abs(right - left), abs(bottom - top))
            self._points[1] = left + math.copysign(side, right - left), top + math.copysign(side, bottom - top)

    def _corners(self) -> list[Point]:
        (left, top), (right, bottom) = self._points
        return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]

    def release(self, pointer: Pointer) -> None:
        self.drag(pointer)
        if self._points and self._apart(*self._points) > REACH:
            self._finish(repaired(shapely.Polygon(self._corners())))
            self._done()
        self.cancel()

    def paint(self, painter: QPainter) -> None:
        if self._points:
            paint_line(painter, self.canvas, self._corners())

    def _finish(self, area: shapely.Geometry) -> None:
        apply_area(self.workspace, "Rectangle", lambda: area, self._keys, extend=False, select=True)


class AreaToSegment(Rectangle):
    hint = "Drag a rectangle around the tissue to segment."

    def __init__(self, canvas: Canvas, done: Callable[[], object], segment: Callable[[shapely.Geometry], None]) -> None:
        super().__init__(canvas, done)
        self._segment = segment

    def _finish(self, area: shapely.Geometry) -> None:
        self._segment(area)


class Ruler(_Spanning):
    hint = "Drag to measure a distance."
    in_pictures = True

    @property
    def reading(self) -> str:
        length, mpp = math.dist(*self._points) if self._points else 0, self.workspace.mpp
        return "" if not length else length_text(length * mpp) if mpp else f"{length:.0f} px"

    def paint(self, painter: QPainter) -> None:
        if self.reading:
            paint_line(painter, self.canvas, self._points)
            start, end = map(self.canvas.camera.to_screen, self._points)
            for point in (start, end):
                painter.drawEllipse(point, 3, 3)
            caption(painter, (start + end) / 2 - QPointF(0, 18), self.reading)
