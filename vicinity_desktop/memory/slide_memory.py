"""What a network made of one slide, kept so that nothing is computed twice."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.errors import StoreError
from vicinity_desktop.files import cache_folder
from vicinity_desktop.slides import tissue
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.tissue import Tissue

Scores = NDArray[np.uint8]
"""Classes × side × side, for one patch: minus the logarithm of each probability, in steps of `SCORE_STEP`."""
SCORE_STEP = 1 / 32

_VERSION = 1
_DEFAULT_CAP_GB = 10
_SCHEMA = """
CREATE TABLE IF NOT EXISTS tissue (id INTEGER PRIMARY KEY, width, height, downsample, bits);
CREATE TABLE IF NOT EXISTS embeddings (col, row, vector, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS attention (col, row, heads, weights, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS scores (head, col, row, classes, steps, PRIMARY KEY (head, col, row));
CREATE TABLE IF NOT EXISTS outlines (recipe, col, row, shapes, PRIMARY KEY (recipe, col, row));
"""


def memory_path(slide: Slide, trunk_digest: str, *, float32: bool = False) -> Path:
    settings = repr((_VERSION, tissue.VERSION, trunk_digest, slide.require_mpp(), float32))
    return (
        cache_folder() / "memory" / f"{slide.fingerprint}-{hashlib.sha256(settings.encode()).hexdigest()[:16]}.sqlite"
    )


class SlideMemory:
    """Embeddings and attention belong to the network's trunk; scores and outlines to its `head` as well.

    With no path it lives in RAM. Any thread may use it, and so may several processes.
    """

    def __init__(self, path: Path | None, head: str) -> None:
        self._path, self._head = path, head
        self._lock = threading.Lock()
        with self._explained():
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                _make_room(path)
            try:
                self._db = _connect(path)
            except sqlite3.DatabaseError as error:
                if path is None or not _is_damage(error):
                    raise
                _remove(path)
                self._db = _connect(path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if self._path and isinstance(error, sqlite3.Error) and _is_damage(error):
                _remove(self._path)
                raise StoreError(f"{self._path}: the cache was damaged and has been removed. Segment again.") from error
            raise StoreError(
                f"{self._path}: the cache cannot be used ({error}). Free some disk space, or set VICINITY_HOME."
            ) from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._db:
            yield self._db

    def _one(self, query: str, *values: object) -> Any:
        with self._transaction() as db:
            return db.execute(query, values).fetchone()

    def tissue(self) -> Tissue | None:
        if (row := self._one("SELECT width, height, downsample, bits FROM tissue")) is None:
            return None
        width, height, downsample, bits = row
        mask = np.unpackbits(np.frombuffer(bits, np.uint8), count=width * height)
        return Tissue(mask.reshape(height, width).view(bool), downsample)

    def put_tissue(self, found: Tissue) -> None:
        values = (*found.mask.shape[::-1], found.downsample, np.packbits(found.mask).tobytes())
        with self._transaction() as db:
            db.execute("REPLACE INTO tissue VALUES (0, ?, ?, ?, ?)", values)

    def encoded_cells(self) -> set[Cell]:
        with self._transaction() as db:
            return set(db.execute("SELECT col, row FROM embeddings"))

    def embeddings(self, cells: Sequence[Cell]) -> NDArray[np.float32]:
        rows = (self._one("SELECT vector FROM embeddings WHERE col=? AND row=?", *cell) for cell in cells)
        return np.stack([np.frombuffer(vector, np.float32) for (vector,) in rows])

    def put_embeddings(self, cells: Sequence[Cell], embeddings: NDArray[np.float32]) -> None:
        rows = [(*cell, vector.tobytes()) for cell, vector in zip(cells, embeddings, strict=True)]
        with self._transaction() as db:
            db.executemany("REPLACE INTO embeddings VALUES (?, ?, ?)", rows)

    def decoded_cells(self) -> set[Cell]:
        with self._transaction() as db:
            return set(db.execute("SELECT col, row FROM scores WHERE head=?", (self._head,)))

    def put_results(self, cells: Sequence[Cell], attention: NDArray[np.float32], scores: Scores) -> None:
        """Attention (N × heads × slots) and scores of some patches, all or none."""
        maps = [(*cell, len(a), a.astype(np.float16).tobytes()) for cell, a in zip(cells, attention, strict=True)]
        steps = [(self._head, *cell, len(each), each.tobytes()) for cell, each in zip(cells, scores, strict=True)]
        with self._transaction() as db:
            db.executemany("REPLACE INTO attention VALUES (?, ?, ?, ?)", maps)
            db.executemany("REPLACE INTO scores VALUES (?, ?, ?, ?, ?)", steps)

    def attention(self, cell: Cell) -> NDArray[np.float32] | None:
        """Heads × side × side. Each head sums to 1, or to 0 for a patch with no neighbour."""
        row = self._one("SELECT heads, weights FROM attention WHERE col=? AND row=?", *cell)
        return None if row is None else _squares(np.frombuffer(row[1], np.float16), row[0]).astype(np.float32)

    def scores(self, cell: Cell) -> Scores | None:
        row = self._one("SELECT classes, steps FROM scores WHERE head=? AND col=? AND row=?", self._head, *cell)
        return None if row is None else _squares(np.frombuffer(row[1], np.uint8), row[0])

    def outlines(self, recipe: str, block: Cell) -> bytes | None:
        row = self._one("SELECT shapes FROM outlines WHERE recipe=? AND col=? AND row=?", self._head + recipe, *block)
        return None if row is None else bytes(row[0])

    def put_outlines(self, recipe: str, block: Cell, shapes: bytes) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO outlines VALUES (?, ?, ?, ?)", (self._head + recipe, *block, shapes))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _squares(values: NDArray[Any], count: int) -> NDArray[Any]:
    side = round((len(values) / count) ** 0.5)
    return values.reshape(count, side, side)


def _connect(path: Path | None) -> sqlite3.Connection:
    db = sqlite3.connect(path or ":memory:", timeout=30, check_same_thread=False)
    try:
        db.executescript(f"PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {_SCHEMA}")
    except sqlite3.Error:
        db.close()
        raise
    return db


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _remove(path: Path) -> None:
    with suppress(OSError):  # in use elsewhere, on a system that forbids it
        for suffix in ("", "-wal", "-shm"):
            path.with_name(path.name + suffix).unlink(missing_ok=True)


def _make_room(wanted: Path) -> None:
    """Drop the memories used longest ago until the others fit the cap."""
    room = float(os.environ.get("VICINITY_CACHE_GB", _DEFAULT_CAP_GB)) * 1e9
    with suppress(FileNotFoundError):
        os.utime(wanted)
    with suppress(FileNotFoundError):  # another process is making room too
        files = [(path.stat(), path) for path in wanted.parent.glob("*.sqlite")]
        for status, path in sorted(files, key=lambda pair: -pair[0].st_mtime):
            room -= status.st_size
            if room < 0 and path != wanted:
                _remove(path)
