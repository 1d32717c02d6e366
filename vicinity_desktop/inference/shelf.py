"""Where a block's features wait for its neighbours."""

import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import torch

from vicinity_desktop.files import cache_folder
from vicinity_desktop.networks.maf import DEEPEST, Features
from vicinity_desktop.slides.grid import Cell


@dataclass(frozen=True)
class _Spilled:
    offset: int
    shapes: list[dict[int, torch.Size]]
    dtype: torch.dtype


class Shelf:
    """On the device within a byte budget, then in a nameless temporary file, and if that fails not at all.

    Any thread may use it.
    """

    def __init__(self, budget: int, target: torch.device, *, block_patches: int) -> None:
        self._room, self._target, self._block_patches = budget, target, block_patches
        self._held: dict[Cell, list[Features]] = {}
        self._spilled: dict[Cell, _Spilled] = {}
        self._free_offsets: list[int] = []
        self._end = 0
        self._file: IO[bytes] | None = None
        self._lock, self._file_lock = threading.Lock(), threading.Lock()

    def put(self, block: Cell, features: list[Features]) -> None:
        size = _bytes_in(features)
        with self._lock:
            if size <= self._room:
                self._room -= size
                self._held[block] = features
                return
            if not self._free_offsets:
                self._free_offsets.append(self._end)
                self._end += size // sum(len(batch[DEEPEST]) for batch in features) * self._block_patches
            offset = self._free_offsets.pop()
        stored = [
            {depth: maps.permute(0, 2, 3, 1).contiguous().cpu() for depth, maps in batch.items()} for batch in features
        ]
        with self._file_lock, suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 - `close` ends it
            self._file.seek(offset)
            for maps in _all_maps(stored):
                self._file.write(maps.view(torch.uint8).numpy().data)
            self._file.flush()
            shapes = [{depth: each.shape for depth, each in batch.items()} for batch in stored]
            self._spilled[block] = _Spilled(offset, shapes, maps.dtype)

    def get(self, block: Cell) -> list[Features] | None:
        if (spilled := self._spilled.get(block)) is None or self._file is None:
            return self._held.get(block)
        stored = [
            {depth: torch.empty(shape, dtype=spilled.dtype) for depth, shape in batch.items()}
            for batch in spilled.shapes
        ]
        with self._file_lock:
            self._file.seek(spilled.offset)
            for maps in _all_maps(stored):
                self._file.readinto(maps.view(torch.uint8).numpy().data)  # type: ignore[attr-defined]
        return [{depth: maps.to(self._target).permute(0, 3, 1, 2) for depth, maps in batch.items()} for batch in stored]

    def discard(self, block: Cell) -> None:
        with self._lock:
            self._room += _bytes_in(self._held.pop(block, []))
            if spilled := self._spilled.pop(block, None):
                self._free_offsets.append(spilled.offset)

    def close(self) -> None:
        self._held.clear()
        if self._file:
            with suppress(OSError):  # a full disk fails the last flush again
                self._file.close()


def _all_maps(features: list[Features]) -> list[torch.Tensor]:
    return [maps for batch in features for maps in batch.values()]


def _bytes_in(features: list[Features]) -> int:
    return sum(maps.nbytes for maps in _all_maps(features))
