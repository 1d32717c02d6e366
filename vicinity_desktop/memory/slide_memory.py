"""What a network made of one slide, kept so that nothing is computed twice."""

import functools
import hashlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import cachetools
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.errors import DamagedCacheError, StoreError
from vicinity_desktop.files import cache_folder, is_damaged_database
from vicinity_desktop.memory.teaching import PatchFeatures, Scores, TaughtHead
from vicinity_desktop.slides import tissue
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Box
from vicinity_desktop.slides.tissue import Tissue

_VERSION = 2
_RECIPES_KEPT, _TAUGHT_PATCHES_KEPT = 8, 1024
_DEFAULT_CAP_GB = 10
_SCHEMA = """
CREATE TABLE IF NOT EXISTS tissue (id INTEGER PRIMARY KEY, width, height, downsample, bits);
CREATE TABLE IF NOT EXISTS gaps (x0, y0, x1, y1, PRIMARY KEY (x0, y0, x1, y1));
CREATE TABLE IF NOT EXISTS embeddings (col, row, vector, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS summaries (col, row, vector, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS attention (col, row, heads, weights, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS scores (col, row, classes, steps, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS features (col, row, packed, PRIMARY KEY (col, row));
CREATE TABLE IF NOT EXISTS outlines (recipe, col, row, shapes, PRIMARY KEY (recipe, col, row));
"""


def memory_path(slide: Slide, network_digest: str, *, float32: bool = False) -> Path:
    settings = repr((_VERSION, tissue.VERSION, network_digest, slide.require_mpp(), float32))
    return (
        cache_folder() / "memory" / f"{slide.fingerprint}-{hashlib.sha256(settings.encode()).hexdigest()[:16]}.sqlite"
    )


class SlideMemory:
    """All but the outlines belongs to the network alone. A taught `head` is applied as scores are read.

    With no path it lives in RAM. Any thread may use it, and so may several processes.
    """

    def __init__(self, path: Path | None, head: TaughtHead | None = None) -> None:
        self._path, self._head = path, head
        self._taught: cachetools.LRUCache[Cell, Scores] = cachetools.LRUCache(_TAUGHT_PATCHES_KEPT)
        self._lock, self._damaged = threading.Lock(), False
        with self._explained():
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                _make_room(path)
            try:
                self._db = _connect(path)
            except sqlite3.DatabaseError as error:
                if path is None or not is_damaged_database(error):
                    raise
                _remove(path)
                self._db = _connect(path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if self._path and (self._damaged or is_damaged_database(error)):
                if not self._damaged:
                    self._db.close()
                    _remove(self._path)
                self._damaged = True
                raise DamagedCacheError(
                    f"{self._path}: the cache was damaged and has been removed. Segment again."
                ) from error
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

    def gaps(self) -> list[Box]:
        """The parts of the slide that could not be read."""
        with self._transaction() as db:
            return db.execute("SELECT * FROM gaps ORDER BY y0, x0").fetchall()

    def put_gaps(self, gaps: Sequence[Box]) -> None:
        with self._transaction() as db:
            db.executemany("REPLACE INTO gaps VALUES (?, ?, ?, ?)", gaps)

    def clear(self) -> None:
        with self._transaction() as db:
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'").fetchall():
                db.execute(f"DELETE FROM {table}")

    def encoded_cells(self) -> set[Cell]:
        with self._transaction() as db:
            return set(db.execute("SELECT col, row FROM embeddings"))

    def embeddings(self, cells: Sequence[Cell]) -> NDArray[np.float32]:
        rows = (self._one("SELECT vector FROM embeddings WHERE col=? AND row=?", *cell) for cell in cells)
        return np.stack([np.frombuffer(vector, np.float32) for (vector,) in rows])

    def summaries(self, most: int = -1) -> tuple[NDArray[np.intp], NDArray[np.float16]]:
        """Cells and their summaries: all of them row by row, or `most` from all over the slide."""
        order = "(col * 7919 + row * 104729) % 1009, " * (most > 0)
        with self._transaction() as db:
            rows = db.execute(
                f"SELECT col, row, rowid FROM summaries ORDER BY {order}row, col LIMIT ?", (most,)
            ).fetchall()
            vectors = b"".join(
                db.execute("SELECT vector FROM summaries WHERE rowid=?", row[2:]).fetchone()[0] for row in rows
            )
        cells = np.array(rows, np.intp).reshape(-1, 3)[:, :2]
        return cells, np.frombuffer(vectors, np.float16).reshape(len(rows), -1 if rows else 0)

    def put_embeddings(
        self, cells: Sequence[Cell], embeddings: NDArray[np.float32], summaries: NDArray[np.float16]
    ) -> None:
        with self._transaction() as db:
            db.executemany("REPLACE INTO embeddings VALUES (?, ?, ?)", _rows(cells, embeddings))
            db.executemany("REPLACE INTO summaries VALUES (?, ?, ?)", _rows(cells, summaries))

    def decoded_cells(self) -> set[Cell]:
        with self._transaction() as db:
            return set(db.execute("SELECT col, row FROM scores"))

    def put_results(
        self, cells: Sequence[Cell], attention: NDArray[np.float32], scores: Scores, features: NDArray[np.uint8]
    ) -> None:
        """Attention (N × heads × slots), scores and packed features of some patches, all or none."""
        with self._transaction() as db:
            db.executemany(
                "REPLACE INTO attention VALUES (?, ?, ?, ?)",
                _rows(cells, attention.astype(np.float16), attention.shape[1]),
            )
            db.executemany("REPLACE INTO scores VALUES (?, ?, ?, ?)", _rows(cells, scores, scores.shape[1]))
            db.executemany("REPLACE INTO features VALUES (?, ?, ?)", _rows(cells, features))

    def attention(self, cell: Cell) -> NDArray[np.float32] | None:
        """Heads × side × side. Each head sums to 1, or to 0 for a patch with no neighbour."""
        row = self._one("SELECT heads, weights FROM attention WHERE col=? AND row=?", *cell)
        return None if row is None else _squares(np.frombuffer(row[1], np.float16), row[0]).astype(np.float32)

    def _network_scores(self, cell: Cell) -> Scores | None:
        row = self._one("SELECT classes, steps FROM scores WHERE col=? AND row=?", *cell)
        return None if row is None else _squares(np.frombuffer(row[1], np.uint8), row[0])

    def for_teaching(self, cell: Cell) -> tuple[Scores, PatchFeatures] | None:
        """The network's own scores, and the features."""
        if (scores := self._network_scores(cell)) is None:
            return None
        return scores, PatchFeatures(self._one("SELECT packed FROM features WHERE col=? AND row=?", *cell)[0])

    def use_head(self, head: TaughtHead | None) -> None:
        with self._lock:
            self._head, self._taught = head, cachetools.LRUCache(_TAUGHT_PATCHES_KEPT)

    def scores(self, cell: Cell) -> Scores | None:
        with self._lock:
            head, known = self._head, self._taught
            scores = known.get(cell)
        if head is None:
            return self._network_scores(cell)
        if scores is None and (stored := self.for_teaching(cell)):
            scores = head.scores(*stored)
            with self._lock:
                known[cell] = scores
        return scores

    def as_taught(self, scores: Scores, packed: NDArray[np.uint8]) -> Scores:
        """Of a patch that is not stored."""
        return self._head.scores(scores, PatchFeatures(packed.tobytes())) if self._head else scores

    def outlines(self, recipe: str, block: Cell) -> bytes | None:
        row = self._one("SELECT shapes FROM outlines WHERE recipe=? AND col=? AND row=?", recipe, *block)
        return None if row is None else bytes(row[0])

    def put_outlines(self, recipe: str, block: Cell, shapes: bytes) -> None:
        """Written in place, since a bound value is copied twice and a slide's GeoJSON can be very large."""
        with self._transaction() as db:
            added = db.execute("REPLACE INTO outlines VALUES (?, ?, ?, zeroblob(?))", (recipe, *block, len(shapes)))
            with db.blobopen("outlines", "shapes", added.lastrowid or 0) as blob:
                blob.write(shapes)

    def drop_old_outlines(self) -> None:
        """Each lesson leaves another set behind."""
        recent = f"SELECT recipe FROM outlines GROUP BY recipe ORDER BY max(rowid) DESC LIMIT {_RECIPES_KEPT}"
        with self._transaction() as db:
            db.execute(f"DELETE FROM outlines WHERE recipe NOT IN ({recent})")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def rebuilding[**P, T](work: Callable[P, T]) -> Callable[P, T]:
    """For work that fills the memory: if that turns out to be damaged, the work starts again."""

    @functools.wraps(work)
    def twice(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return work(*arguments, **options)
        except DamagedCacheError:
            return work(*arguments, **options)

    return twice


def _rows(cells: Sequence[Cell], arrays: NDArray[Any], *shared: int) -> list[tuple[object, ...]]:
    return [(*cell, *shared, each.tobytes()) for cell, each in zip(cells, arrays, strict=True)]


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
