"""The slide's own pixels. A coarser tile stands in for one that has not arrived."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import QRect, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QImage, QPainter

from vicinity_desktop.errors import SlideError
from vicinity_desktop.gui.jobs import OnError
from vicinity_desktop.gui.session import Session
from vicinity_desktop.gui.theme import image_of
from vicinity_desktop.gui.view.camera import Camera
from vicinity_desktop.gui.view.tiles import SIDE, Address, Tile, TileCache, visible
from vicinity_desktop.slides.slide import describe_gaps
from vicinity_desktop.slides.source import Box

_CACHE_BYTES = 384 << 20
_OVERVIEW_PX = 512
_STAND_IN_LEVELS = 5


class SlideLayer:
    def __init__(self, session: Session, on_arrival: Callable[[], None], on_error: OnError) -> None:
        self._slide, self._on_arrival, self._on_error = session.slide, on_arrival, on_error
        self._size_px = self._slide.width_px, self._slide.height_px
        self._worker = session.worker("tiles", threads=2)
        self._tiles = TileCache(
            self._worker, budget_bytes=_CACHE_BYTES, at_once=3, on_arrival=on_arrival, on_error=on_error
        )
        self.overview: QImage | None = None
        self._overview_wanted = False
        self.complete = False
        """Whether the last frame lacked no tile."""

    def _read(self, address: Address) -> Tile:
        gaps: list[Box] = []
        x, y = address.col * SIDE, address.row * SIDE
        pixels = self._slide.read(x, y, SIDE, SIDE, downsample=address.downsample, gaps=gaps)
        for left, top, right, bottom in (
            (np.array(gaps).reshape(-1, 4) / address.downsample - (x, y) * 2).round().astype(int)
        ):
            hatching = np.add.outer(np.arange(top, bottom), np.arange(left, right)) % 8 < 2
            pixels[top:bottom, left:right][hatching] = 128
        if gaps:
            self._worker.post(lambda: self._on_error(SlideError(describe_gaps(self._slide, gaps))))
        return Tile(image_of(pixels))

    def paint(self, painter: QPainter, camera: Camera) -> None:
        """`painter` counts in the screen's own pixels."""
        downsample = 2 ** max(0, math.floor(math.log2(camera.downsample) + 0.25))
        (left, top), (width, height) = camera.box[:2], self._size_px
        whole = QRectF(*(side / camera.downsample for side in (-left, -top, width, height))).toRect()
        painter.save()
        painter.setClipRect(whole)
        missing = []
        for address in visible(camera, downsample, self._size_px):
            target = address.on_screen(camera)
            tile = self._tiles.get(address)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, tile is not None)
            if tile and tile.image:
                painter.drawImage(target, tile.image)
            elif address in self._tiles.failed:
                painter.fillRect(target, QBrush(QColor("grey"), Qt.BrushStyle.DiagCrossPattern))
            else:
                missing.append(address)
                self._stand_in(painter, address, target)
        painter.restore()
        self.complete = not missing
        # Coarse tiles come sooner only if the file stores a coarser level.
        coarse_helps = missing and max(self._slide.downsamples) > 2 * downsample
        coarse = [a for a in visible(camera, 4 * downsample, self._size_px) if coarse_helps and not self._tiles.get(a)]
        self._tiles.want({address: partial(self._read, address) for address in coarse + missing})
        if self.complete and not self._overview_wanted:
            self._overview_wanted = True
            self._worker.submit(
                lambda: image_of(self._slide.thumbnail(_OVERVIEW_PX)), self._keep_overview, self._on_error
            )

    def _keep_overview(self, image: QImage) -> None:
        self.overview = image
        self._on_arrival()

    def _stand_in(self, painter: QPainter, address: Address, target: QRect) -> None:
        downsample, col, row = address
        for factor in (2**level for level in range(1, _STAND_IN_LEVELS + 1)):
            if (tile := self._tiles.get(Address(downsample * factor, col // factor, row // factor))) and tile.image:
                side = SIDE // factor
                painter.drawImage(target, tile.image, QRect(col % factor * side, row % factor * side, side, side))
                return
        painter.fillRect(target, QColor(*self._slide.metadata.background))
        if self.overview:
            span = SIDE * downsample * self.overview.width() / self._size_px[0]
            painter.drawImage(QRectF(target), self.overview, QRectF(col * span, row * span, span, span))
