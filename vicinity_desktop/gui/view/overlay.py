"""A drawing above the slide, rendered in the background at the screen's own scale so that its lines stay sharp."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from PySide6.QtCore import QRect
from PySide6.QtGui import QPainter, QRegion

from vicinity_desktop.annotations import drawing
from vicinity_desktop.annotations.content import Content
from vicinity_desktop.annotations.drawing import Layer, Look
from vicinity_desktop.gui.jobs import OnError
from vicinity_desktop.gui.session import Session, Snapshot
from vicinity_desktop.gui.theme import image_of
from vicinity_desktop.gui.view.camera import Camera
from vicinity_desktop.gui.view.tiles import SIDE, Address, Tile, TileCache, visible
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Box

SETTLE_MS = 60
"""While a zoom goes on, the tiles of an earlier scale are stretched."""
_CACHE_BYTES = 192 << 20
_MARGIN = 16
_MOST_STRETCHED_TILES = 400


class Drawing(Protocol):
    """Immutable, since it is drawn on other threads."""

    def signature(self, box: Box) -> object:
        """Equal for two drawings that look the same inside a rectangle."""

    def draw(self, x: int, y: int, side: int, downsample: float) -> Layer | None: ...


@dataclass(frozen=True, eq=False)
class Outlines:
    content: Content
    look: Look

    @classmethod
    def of(cls, now: Snapshot, look: Look, pixel_ratio: float) -> Outlines:
        pieces: dict[Cell, list[object]] = {}
        for picked in now.selection:
            for cell, shape in picked.pieces.items():
                pieces.setdefault(cell, []).append(shape)
        marks = frozenset(picked.identity.id for picked in now.selection if not picked.pieces)
        return cls(now.content, replace(look, pixel_ratio=pixel_ratio, selected_ids=marks, selected_pieces=pieces))

    def signature(self, box: Box) -> object:
        content = self.content
        cells = [(content.at(cell), self.look.selected_pieces.get(cell)) for cell in content.occupied_cells(box)]
        return cells, content.marks, content.classes, replace(self.look, selected_pieces={})

    def draw(self, x: int, y: int, side: int, downsample: float) -> Layer | None:
        return drawing.draw(self.content, self.look, x, y, side, side, downsample=downsample)


def _render(source: Drawing, address: Address, old: Tile | None) -> Tile:
    x, y, downsample = address.col * SIDE, address.row * SIDE, address.downsample
    left, top, right, bottom = (
        edge * downsample for edge in (x - _MARGIN, y - _MARGIN, x + SIDE + _MARGIN, y + SIDE + _MARGIN)
    )
    signature = source.signature((left, top, right, bottom))
    if old and old.signature == signature:
        return replace(old, version=source)
    layer = source.draw(x, y, SIDE, downsample)
    return Tile(None if layer is None else image_of(layer), source, signature)


class Overlay:
    """An outdated tile stays on screen until its successor arrives, so nothing flickers."""

    def __init__(
        self, session: Session, on_arrival: Callable[[], None], on_error: OnError, redraw_later: Callable[[], None]
    ) -> None:
        self.source: Drawing | None = None
        self._redraw_later = redraw_later
        self._tiles = TileCache(
            session.worker("overlay"), budget_bytes=_CACHE_BYTES, at_once=3, on_arrival=on_arrival, on_error=on_error
        )
        self._whole_scale: float | None = None
        self._scale, self._scale_since = 0.0, 0.0
        self.complete = True
        """Whether the last frame showed `source` everywhere."""

    def paint(self, painter: QPainter, camera: Camera) -> None:
        """`painter` counts in the screen's own pixels."""
        if (source := self.source) is None:
            self.complete = True
            return
        if camera.downsample != self._scale:
            self._scale, self._scale_since = camera.downsample, time.monotonic()
        wanted: dict[Address, Callable[[], Tile]] = {}
        gaps = QRegion()
        for address in visible(camera, camera.downsample):
            tile, target = self._tiles.get(address), address.on_screen(camera)
            if tile is None:
                gaps += target
            elif tile.image:
                painter.drawImage(target.topLeft(), tile.image)
            if tile is None or tile.version is not source:
                wanted[address] = partial(_render, source, address, tile)
        if gaps.isEmpty():
            self._whole_scale = camera.downsample
        elif self._whole_scale not in (None, camera.downsample):
            self._stretch(painter, camera, gaps)
        self.complete = not wanted
        zooming = self._whole_scale is not None and time.monotonic() - self._scale_since < SETTLE_MS / 1000
        self._tiles.want({} if zooming else wanted)
        if zooming and wanted:
            self._redraw_later()

    def _stretch(self, painter: QPainter, camera: Camera, gaps: QRegion) -> None:
        scale = self._whole_scale or camera.downsample
        if (
            camera.width * camera.height * (camera.scale / scale / SIDE) ** 2 > _MOST_STRETCHED_TILES
            or scale > 16 * camera.downsample
        ):
            return
        painter.save()
        painter.setClipRegion(gaps)
        for address in visible(camera, scale):
            if (tile := self._tiles.get(address)) and tile.image:
                painter.drawImage(address.on_screen(camera), tile.image, QRect(0, 0, SIDE, SIDE))
        painter.restore()
