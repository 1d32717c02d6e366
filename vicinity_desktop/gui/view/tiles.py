"""Square tiles that are made in the background and kept in a bounded cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cachetools
from PySide6.QtCore import QRect
from PySide6.QtGui import QImage

from vicinity_desktop.gui.jobs import OnError, Worker
from vicinity_desktop.gui.view.camera import Camera

SIDE = 512
_EMPTY_BYTES = 16 << 10


class Address(NamedTuple):
    downsample: float
    col: int
    row: int

    def on_screen(self, camera: Camera) -> QRect:
        """In the screen's own pixels. Edges are rounded alike for all tiles, so that no gap opens between them."""
        step = SIDE * self.downsample / camera.downsample
        x, y = (round(edge / camera.downsample) for edge in camera.box[:2])
        left, top = round(self.col * step), round(self.row * step)
        return QRect(left - x, top - y, round((self.col + 1) * step) - left, round((self.row + 1) * step) - top)


@dataclass(frozen=True)
class Tile:
    image: QImage | None
    """None where there is nothing to draw."""
    version: object = None
    signature: object = None


def visible(camera: Camera, downsample: float, size_px: tuple[float, float] | None = None) -> list[Address]:
    """The tiles in view, the middle first. With a size, only those on the slide."""
    left, top, right, bottom = camera.box
    if size_px:
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, size_px[0]), min(bottom, size_px[1])
    span = SIDE * downsample
    addresses = [
        Address(downsample, col, row)
        for row in range(math.floor(top / span), math.ceil(bottom / span))
        for col in range(math.floor(left / span), math.ceil(right / span))
    ]
    return sorted(addresses, key=lambda a: math.hypot(a.col + 0.5 - camera.x / span, a.row + 0.5 - camera.y / span))


class TileCache:
    """For the main thread. Only the newest wish list is worked on, so tiles that left the view cost nothing."""

    def __init__(
        self, worker: Worker, *, budget_bytes: int, at_once: int, on_arrival: Callable[[], None], on_error: OnError
    ) -> None:
        self._worker, self._at_once, self._on_arrival, self._on_error = worker, at_once, on_arrival, on_error
        self._tiles: cachetools.LRUCache[Address, Tile] = cachetools.LRUCache(
            budget_bytes, lambda tile: tile.image.sizeInBytes() if tile.image else _EMPTY_BYTES
        )
        self._wanted: dict[Address, Callable[[], Tile]] = {}
        self._running: set[Address] = set()
        # A drive may come back, so a failure is not kept for long.
        self.failed: cachetools.TTLCache[Address, bool] = cachetools.TTLCache(4096, ttl=10)

    def get(self, address: Address) -> Tile | None:
        return self._tiles.get(address)

    def want(self, makers: dict[Address, Callable[[], Tile]]) -> None:
        self._wanted = {a: make for a, make in makers.items() if a not in self._running and a not in self.failed}
        self._start()

    def _start(self) -> None:
        while self._wanted and len(self._running) < self._at_once:
            address = next(iter(self._wanted))
            self._running.add(address)
            self._worker.submit(self._wanted.pop(address), partial(self._end, address), partial(self._end, address))

    def _end(self, address: Address, outcome: Tile | Exception) -> None:
        self._running.remove(address)
        if isinstance(outcome, Tile):
            self._tiles[address] = outcome
        else:
            self.failed[address] = True
            self._on_error(outcome)
        self._start()
        self._on_arrival()
