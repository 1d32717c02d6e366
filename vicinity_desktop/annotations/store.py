"""A slide's annotations in SQLite. docs/files.md describes the format."""

import json
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import shapely

from vicinity_desktop.annotations.backups import Backup
from vicinity_desktop.annotations.content import Pieces
from vicinity_desktop.annotations.regions import Identity, Region, State
from vicinity_desktop.errors import DamagedStoreError, StoreError
from vicinity_desktop.files import data_folder, is_damaged_database
from vicinity_desktop.slides.grid import Cell

FORMAT_VERSION = 1
Layer = Literal["person", "model", "marks"]
Key = tuple[Layer, Cell]
MARKS: Key = ("marks", (0, 0))
RECOVERY = "recovery"
"""The setting that tells of a repair, until someone has been shown it."""

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS cells (
    layer TEXT, col INTEGER, row INTEGER, revision INTEGER, identities TEXT, shapes BLOB, PRIMARY KEY (layer, col, row)
);
CREATE INDEX IF NOT EXISTS cells_by_revision ON cells (revision);
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, revision INTEGER, value TEXT);
PRAGMA user_version={FORMAT_VERSION};
COMMIT;
"""


def store_path(fingerprint: str) -> Path:
    return data_folder() / "annotations" / f"{fingerprint}.sqlite"


class Store:
    """Every row carries the revision that wrote it, so each window can catch up with the others before it writes.

    One thread at a time may use it. The file is made by the first write.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._revision = 0
        self._opened: os.stat_result | None = None
        self._backup = Backup(path)

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if is_damaged_database(error):
                raise self._damaged(error) from error
            raise StoreError(
                f"{self.path}: the annotations cannot be {doing} ({error}). "
                "Check that the disk has room and that you may write there, or set VICINITY_HOME."
            ) from error

    def _damaged(self, cause: object) -> DamagedStoreError:
        return DamagedStoreError(f"{self.path}: the annotations are damaged ({cause}). Open the slide to restore them.")

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, AttributeError, shapely.errors.GEOSException) as error:
            raise self._damaged(error) from error

    def _is_replaced(self) -> bool:
        return self._opened is not None and not (
            self.path.exists() and os.path.samestat(self._opened, self.path.stat())
        )

    def _connection(self) -> sqlite3.Connection:
        if self._is_replaced():
            raise self._damaged("the file was removed or replaced")
        if self._db is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._backup.path.exists() and self.path.exists() and not self.path.stat().st_size:
                raise self._damaged("the file is empty")
            db = sqlite3.connect(self.path, timeout=20, isolation_level=None, check_same_thread=False)
            try:
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise StoreError(
                        f"{self.path}: a newer Vicinity saved these annotations. Update Vicinity to open them."
                    )
                db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;" + ("" if version else _SCHEMA))
            except BaseException:
                db.close()
                raise
            self._db, self._opened = db, self.path.stat()
        return self._db

    def _stored(self) -> sqlite3.Connection | None:
        return self._connection() if self._db or self.path.exists() else None

    def setting(self, name: str) -> Any:
        with self._explained("read"):
            db = self._stored()
            row = db and db.execute("SELECT value FROM settings WHERE name=?", (name,)).fetchone()
        with self._decoding():
            return json.loads(row[0]) if row else None

    def layers_in_use(self) -> set[Layer]:
        with self._explained("read"):
            db = self._stored()
            return (
                {layer for (layer,) in db.execute("SELECT layer FROM cells WHERE identities != '[]'")} if db else set()
            )

    def read_news(self) -> tuple[dict[Key, Pieces], dict[str, Any]]:
        """The cells and settings that others wrote since this store last read or wrote."""
        with self._explained("read"):
            if (db := self._stored()) is None:
                return {}, {}
            # One statement is one snapshot.
            rows = db.execute(
                "SELECT revision, layer, col, row, identities, shapes FROM cells WHERE revision > ?1 "
                "UNION ALL SELECT revision, NULL, name, NULL, value, NULL FROM settings WHERE revision > ?1",
                (self._revision,),
            ).fetchall()
        with self._decoding():
            cells = {(layer, (col, row)): _decode(text, shapes) for _, layer, col, row, text, shapes in rows if layer}
            settings = {name: json.loads(text) for _, layer, name, _, text, _ in rows if not layer}
            self._revision = max((row[0] for row in rows), default=self._revision)
            return cells, settings

    def rewind(self) -> None:
        """Make everything that is stored news again."""
        self._revision = 0

    def begin(self) -> None:
        """Keep other writers out until `commit` or `rollback`."""
        with self._explained("saved"):
            self._connection().execute("BEGIN IMMEDIATE")

    def commit(self, cells: Mapping[Key, Pieces], settings: Mapping[str, Any]) -> None:
        """Follows `begin` and `read_news`. An emptied cell keeps its row, so that others learn of it."""
        revision = self._revision + bool(cells or settings)
        with self._explained("saved"):
            db = self._connection()
            db.executemany(
                "REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?)",
                ((layer, *cell, revision, *_encode(pieces)) for (layer, cell), pieces in cells.items()),
            )
            db.executemany(
                "REPLACE INTO settings VALUES (?, ?, ?)",
                ((name, revision, json.dumps(value)) for name, value in settings.items()),
            )
            db.execute("COMMIT")
        self._revision = revision
        if any(layer != "model" for layer, _ in cells):
            self._backup.note_edit()

    def recover(self, *, from_backup: bool) -> None:
        """Set a damaged file aside, and begin again from its last backup or from nothing. `RECOVERY` tells of it."""
        with self._explained("restored"):
            replaced = self._is_replaced()
            self._backup.finish(catch_up=False)
            self.close()
            self._revision, self._opened = 0, None
            if replaced:
                return
            aside = self.path.with_name(
                f"{self.path.stem}.damaged-{datetime.now():%Y%m%d}-{uuid.uuid4().hex[:6]}.sqlite"
            )
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    self.path.with_name(self.path.name + suffix).rename(aside.with_name(aside.name + suffix))
            outcome = (
                "They have no backup, so the slide starts afresh."
                if from_backup
                else "Those on screen were saved again."
            )
            if from_backup and self._backup.path.exists():
                saved = datetime.fromtimestamp(self._backup.path.stat().st_mtime)
                outcome = f"Their backup of {saved:%Y-%m-%d %H:%M} is restored."
                shutil.copyfile(self._backup.path, self.path)
        try:
            self.begin()
            self.read_news()
        except DamagedStoreError:
            with self._explained("restored"):
                self._backup.path.rename(self._backup.path.with_name(aside.name))
            self.recover(from_backup=from_backup)
            return
        self.commit({}, {RECOVERY: f"This slide's stored annotations were damaged, and are kept as {aside}. {outcome}"})
        self._revision = 0

    def rollback(self) -> None:
        if self._db and self._db.in_transaction:
            self._db.rollback()

    def close(self) -> None:
        if self._db:
            self.rollback()
            self._backup.finish(catch_up=True)
            self._db.close()
            self._db = None


def _encode(pieces: Pieces) -> tuple[str, bytes]:
    identities = [
        {key: value for key, value in vars(piece.identity).items() if value not in (None, ())} for piece in pieces
    ]
    return json.dumps(identities), shapely.GeometryCollection([piece.shape for piece in pieces]).wkb


def _decode(identities: str, shapes: bytes) -> Pieces:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return tuple(
        Region(Identity(state=State(stored.pop("state")), **{key: frozen(each) for key, each in stored.items()}), shape)
        for stored, shape in zip(json.loads(identities), shapely.get_parts(shapely.from_wkb(shapes)), strict=True)
    )
