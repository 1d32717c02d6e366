"""Looking at what a patch attended to."""

import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QGraphicsRectItem

from vicinity_desktop.gui.attention import Attention
from vicinity_desktop.gui.theme import image_of
from vicinity_desktop.gui.view import heatmap
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.instruments import caption, paint_colour_bar
from vicinity_desktop.gui.view.tool import Pointer, Tool


class AttentionProbe(Tool):
    cursor = Qt.CursorShape.CrossCursor
    hint = "Point at tissue to see which neighbours the model consulted. Click to pin the patch."
    in_pictures = colors_tissue = True

    def __init__(self, canvas: Canvas, attention: Attention) -> None:
        super().__init__(canvas)
        self._attention = attention
        self._ramp = image_of(heatmap.ramp()[None])
        self._heat = pg.ImageItem(axisOrder="row-major")
        self._heat.hide()
        self._frame = QGraphicsRectItem()  # the patches at the edge reach past the slide
        self._frame.setFlag(QGraphicsRectItem.GraphicsItemFlag.ItemClipsChildrenToShape)
        self._frame.setPen(Qt.PenStyle.NoPen)
        self._heat.setParentItem(self._frame)
        canvas.items_box.addItem(self._frame, ignoreBounds=True)
        attention.focus_changed.connect(self.take_up)
        attention.maps_changed.connect(self.take_up)

    def take_up(self) -> None:
        patch, maps = self._attention.focus, self._attention.maps
        self._heat.setVisible(bool(patch and maps and self.canvas.tool is self))
        if patch and maps:
            self._frame.setRect(0, 0, maps.grid.width * maps.grid.downsample, maps.grid.height * maps.grid.downsample)
            side, size = len(patch.present), maps.grid.patch_px
            self._heat.setImage(heatmap.colored(patch.mean, patch.present, see_through=True), autoLevels=False)
            left, top = ((index - side // 2) * size for index in patch.cell)
            self._heat.setRect(QRectF(left, top, side * size, side * size))
        self.canvas.redraw()

    def put_down(self) -> None:
        self.hover(None)
        self._heat.hide()

    def hover(self, pointer: Pointer | None) -> None:
        self._attention.hover(pointer.point if pointer else None)

    def click(self, pointer: Pointer) -> None:
        self._attention.pin(pointer.point)

    def cancel(self) -> bool:
        return self._attention.unpin()

    def paint(self, painter: QPainter) -> None:
        patch, maps, camera = self._attention.focus, self._attention.maps, self.canvas.camera
        if patch and maps:
            box = maps.grid.box_px(patch.cell)
            heatmap.paint_focus(painter, QRectF(camera.to_screen(box[:2]), camera.to_screen(box[2:])), patch.ellipse)
            paint_colour_bar(painter, camera, self._ramp, float(patch.mean.max()))
        else:
            caption(
                painter,
                QPointF(camera.width / 2, 24),
                "Point at segmented tissue" if maps else "Segment the slide to see its attention",
            )
