"""Drawings over the whole slide, of which one is shown at a time."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QObject, QPointF, Signal
from PySide6.QtGui import QPainter

from vicinity_desktop.gui.jobs import Latest
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.instruments import caption
from vicinity_desktop.gui.view.overlay import Drawing

MakeDrawing = Callable[[], Drawing | None]


@dataclass(frozen=True, eq=False)
class SlideWide:
    prepare: Callable[[], MakeDrawing | None]
    """Called on the main thread. What it returns runs in the background."""
    legend: str
    if_missing: str


class Layers(QObject):
    switched = Signal()

    def __init__(self, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._canvas, self._legend = canvas, ""
        self.shown: SlideWide | None = None
        self._making: Latest[tuple[SlideWide, Drawing | None]] | None = None
        canvas.workspace.opened.connect(self._on_opened)
        canvas.instruments.append(self._paint_legend)

    def _on_opened(self) -> None:
        session = self._canvas.workspace.session
        self._making = session.latest("layers", lambda made: self._show(*made)) if session else None
        self.refresh()

    def switch(self, layer: SlideWide, on: bool) -> None:
        self.shown = layer if on else None
        self._canvas.set_extra(None)
        self.switched.emit()
        self.refresh()

    def refresh(self) -> None:
        if not (layer := self.shown):
            return
        if self._making and (make := layer.prepare()):
            self._legend = "Working…"
            self._canvas.redraw()
            self._making.request(lambda: (layer, make()))
        else:
            self._show(layer, None)

    def _show(self, layer: SlideWide, drawing: Drawing | None) -> None:
        if layer is self.shown:
            self._legend = layer.legend if drawing else layer.if_missing
            self._canvas.set_extra(drawing)

    def _paint_legend(self, painter: QPainter) -> None:
        if self.shown:
            caption(painter, QPointF(self._canvas.camera.width / 2, self._canvas.camera.height - 26), self._legend)
