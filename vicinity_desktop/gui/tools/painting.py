"""The brush and the wand."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import shapely
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.classes import UNCLASSIFIED_COLOR
from vicinity_desktop.annotations.draft import Draft
from vicinity_desktop.annotations.regions import State
from vicinity_desktop.annotations.shapes import polygons_of, tidy, union
from vicinity_desktop.annotations.wand import similar_area
from vicinity_desktop.gui.session import Selection
from vicinity_desktop.gui.theme import pen
from vicinity_desktop.gui.view.camera import Point
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.tool import Pointer, Tool
from vicinity_desktop.gui.workspace import Workspace

_DIAMETERS = (4, 400)


def apply_area(
    workspace: Workspace,
    label: str,
    area: Callable[[], shapely.Geometry],
    keys: Pointer,
    *,
    extend: bool,
    select: bool = False,
) -> None:
    """Paint the class in hand. Alt erases instead, and Shift with `extend` adds to the selected region."""
    if not (session := workspace.session):
        return
    tissue, hidden = workspace.active_class, workspace.look.hidden
    frame = shapely.box(0, 0, session.slide.width_px, session.slide.height_px)
    made: list[str | None] = []

    def change(draft: Draft, selection: Selection) -> None:
        shape = tidy(area() & frame)
        own = next((p.identity for p in selection if p.pieces and p.identity.state is not State.PROPOSED), None)
        if keys.alt:
            edits.erase(draft, shape, selected=own, hidden=hidden)
        else:
            into = own if extend and keys.shift else None
            made.append(edits.paint(draft, shape, tissue, extend=extend, into=into, hidden=hidden))

    if not keys.alt:
        workspace.activate(tissue.name if tissue else None)
    workspace.edit("Erase" if keys.alt else label, change)
    if select:
        session.select(lambda content, _: [content.find(region_id, keys.point) for region_id in made if region_id])


def ink(workspace: Workspace, keys: Pointer) -> QColor:
    """The colour of a stroke in hand."""
    tissue = workspace.active_class
    return QColor(255, 255, 255, 190) if keys.alt else QColor(*(tissue.color if tissue else UNCLASSIFIED_COLOR), 130)


@dataclass
class _Stroke:
    keys: Pointer
    color: QColor
    radius_px: float
    points: list[Point] = field(default_factory=list)
    path: QPainterPath = field(default_factory=QPainterPath)
    """In slide pixels."""
    areas: list[shapely.Geometry] = field(default_factory=list)
    """The wand's finds. Only the thread of edits touches them."""
    finding: bool = False


class Brush(Tool):
    """Its size is fixed on screen, so it covers more tissue when zoomed out."""

    cursor = Qt.CursorShape.CrossCursor
    hint = "Drag to paint the chosen class. Alt erases. [ and ] change the size."
    paints_class = True
    name = "Brush"

    def __init__(self, canvas: Canvas, diameter: float = 50) -> None:
        super().__init__(canvas)
        self.diameter: float = self.workspace.preferences.get(self.name, diameter)
        self._stroke: _Stroke | None = None
        self._at: Point | None = None

    def resize(self, factor: float) -> bool:
        self.diameter = min(max(self.diameter * factor, _DIAMETERS[0]), _DIAMETERS[1])
        self.workspace.preferences.set(self.name, self.diameter)
        self.canvas.redraw()
        return True

    def hover(self, pointer: Pointer | None) -> None:
        self._at = pointer.point if pointer else None
        self.canvas.redraw()

    def press(self, pointer: Pointer) -> bool:
        self._stroke = _Stroke(
            pointer, ink(self.workspace, pointer), max(1, self.diameter * self.canvas.camera.scale / 2)
        )
        self._add(self._stroke, pointer.point)
        return True

    def drag(self, pointer: Pointer) -> None:
        if (
            (stroke := self._stroke)
            and not stroke.finding
            and math.dist(pointer.point, stroke.points[-1]) >= stroke.radius_px / 8
        ):
            self._add(stroke, pointer.point)

    def release(self, pointer: Pointer) -> None:
        stroke, self._stroke = self._stroke, None
        if stroke:
            if pointer.point != stroke.points[-1]:
                self._add(stroke, pointer.point)
            apply_area(self.workspace, self.name, partial(self._area, stroke), stroke.keys, extend=True)
            self.canvas.linger(partial(self._paint_stroke, stroke))

    def cancel(self) -> bool:
        stroke, self._stroke = self._stroke, None
        return stroke is not None

    def paint(self, painter: QPainter) -> None:
        if self._at:
            for outline in (pen("black", 2.5), pen("white", 1)):
                painter.setPen(outline)
                painter.drawEllipse(self.canvas.camera.to_screen(self._at), self.diameter / 2, self.diameter / 2)
        if self._stroke:
            self._paint_stroke(self._stroke, painter)

    def _add(self, stroke: _Stroke, point: Point) -> None:
        if not stroke.points:
            stroke.path.moveTo(point[0] - 0.01, point[1])
        stroke.path.lineTo(*point)
        stroke.points.append(point)

    def _area(self, stroke: _Stroke) -> shapely.Geometry:
        line = shapely.LineString([stroke.points[0], *stroke.points]).simplify(stroke.radius_px / 50)
        return line.buffer(stroke.radius_px, quad_segs=6)

    def _paint_stroke(self, stroke: _Stroke, painter: QPainter) -> None:
        painter.setTransform(self.canvas.camera.transform, combine=True)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.strokePath(
            stroke.path,
            QPen(stroke.color, 2 * stroke.radius_px, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin),
        )


class Wand(Brush):
    hint = "Drag to paint over similar colour. Alt erases. [ and ] change the reach."
    name = "Wand"

    def __init__(self, canvas: Canvas) -> None:
        super().__init__(canvas, diameter=150)

    def _add(self, stroke: _Stroke, point: Point) -> None:
        if not (session := self.workspace.session):
            return
        radius, downsample = round(self.diameter / 2), self.canvas.camera.scale

        def find(_: Selection) -> shapely.Geometry:
            stroke.areas.append(similar_area(session.slide, *point, radius=radius, downsample=downsample))
            return stroke.areas[-1]

        def show(area: shapely.Geometry) -> None:
            stroke.finding = False
            stroke.path.setFillRule(Qt.FillRule.WindingFill)
            for ring in shapely.get_rings(shapely.orient_polygons(polygons_of(area))):
                stroke.path.addPolygon([QPointF(*each) for each in ring.coords])
            self.canvas.redraw()

        stroke.points.append(point)
        stroke.finding = True
        session.run(find, show)

    def _area(self, stroke: _Stroke) -> shapely.Geometry:
        return union(stroke.areas)

    def _paint_stroke(self, stroke: _Stroke, painter: QPainter) -> None:
        painter.setTransform(self.canvas.camera.transform, combine=True)
        painter.fillPath(stroke.path, stroke.color)
