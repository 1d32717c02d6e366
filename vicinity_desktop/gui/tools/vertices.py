"""Moving, adding and deleting the vertices of the selected region."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from PySide6.QtCore import QPointF
from PySide6.QtGui import QPainter, QPen, QPolygonF

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.content import Picked
from vicinity_desktop.annotations.vertices import Vertices
from vicinity_desktop.gui.session import Selection
from vicinity_desktop.gui.tools.select import REACH, Select
from vicinity_desktop.gui.tools.shapes import paint_line
from vicinity_desktop.gui.view.camera import Point
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.instruments import caption
from vicinity_desktop.gui.view.tool import Pointer

_MOST_HANDLES = 1500


@dataclass
class _Grip:
    vertex: int
    is_new: bool
    """It is being added after `vertex`."""
    point: Point
    moved: bool = False


class VertexEditor(Select):
    hint = "Click a region. Drag a vertex to move it, or an edge to add one. Alt+click deletes one."

    def __init__(self, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._shown: tuple[Picked, Vertices] | None = None
        self._grip: _Grip | None = None
        self.workspace.changed.connect(lambda: self.take_up() if canvas.tool is self else None)

    def take_up(self) -> None:
        if not (session := self.workspace.session):
            return
        known = self._shown

        def prepare(selection: Selection) -> tuple[Picked, Vertices] | None:
            if len(selection) != 1 or not (picked := selection[0]).pieces:
                return None
            return known if known and known[0].pieces == picked.pieces else (picked, Vertices(picked.shape))

        def show(prepared: tuple[Picked, Vertices] | None) -> None:
            if not self._grip:
                self._shown = prepared
                self.canvas.redraw()

        if not self.workspace.selection:
            self._shown = self._grip = None
        session.run(prepare, show)

    def _in_view(self, vertices: Vertices) -> np.ndarray:
        box = self.canvas.camera.box
        return np.asarray(vertices.points[((vertices.points >= box[:2]) & (vertices.points <= box[2:])).all(axis=1)])

    def press(self, pointer: Pointer) -> bool:
        if not self._shown or len(self._in_view(vertices := self._shown[1])) > _MOST_HANDLES:
            return False
        reach = REACH * self.canvas.camera.scale
        if (vertex := vertices.vertex_near(pointer.point, reach)) is not None:
            if pointer.alt:
                self._commit("Delete vertex", lambda: vertices.without(vertex))
            else:
                self._grip = _Grip(vertex, False, pointer.point)
            return True
        if not pointer.alt and (edge := vertices.edge_near(pointer.point, reach)) is not None:
            self._grip = _Grip(edge, True, pointer.point, moved=True)
        return self._grip is not None

    def drag(self, pointer: Pointer) -> None:
        if self._grip and (session := self.workspace.session):
            x, y = np.clip(pointer.point, 0, (session.slide.width_px, session.slide.height_px))
            self._grip.point, self._grip.moved = (x, y), True

    def release(self, pointer: Pointer) -> None:
        grip, self._grip = self._grip, None
        if grip and grip.moved and self._shown:
            change = self._shown[1].with_one_after if grip.is_new else self._shown[1].moved
            self._commit("Add vertex" if grip.is_new else "Move vertex", lambda: change(grip.vertex, grip.point))

    def _commit(self, label: str, shape: Callable[[], shapely.Geometry]) -> None:
        if shown := self._shown:
            self._shown, hidden = None, self.workspace.look.hidden
            self.workspace.edit(label, lambda draft, _: edits.reshape(draft, shown[0], shape(), hidden=hidden))
            self.take_up()

    def cancel(self) -> bool:
        grip, self._grip = self._grip, None
        return grip is not None

    def paint(self, painter: QPainter) -> None:
        if not self._shown:
            return
        vertices, camera = self._shown[1], self.canvas.camera
        if len(points := self._in_view(vertices)) > _MOST_HANDLES:
            caption(painter, QPointF(camera.width / 2, 24), "Zoom in to edit the vertices")
            return
        if grip := self._grip:
            before = grip.vertex if grip.is_new else vertices.preceding[grip.vertex]
            ends = vertices.points[np.array([before, vertices.following[grip.vertex]])].tolist()
            paint_line(painter, self.canvas, [ends[0], grip.point, ends[1]])
        handles = camera.transform.map(QPolygonF([QPointF(x, y) for x, y in points.tolist()]))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        for color, side in (("black", 7), ("white", 5)):
            square = QPen(color)
            square.setWidth(side)
            painter.setPen(square)
            painter.drawPoints(handles)
