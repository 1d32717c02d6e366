"""The last sound copy of a slide's annotation store."""

import sqlite3
import threading
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

_SECONDS_BETWEEN = 60


class Backup:
    """Copies are made on a thread of their own, so that no edit waits for one."""

    def __init__(self, store: Path) -> None:
        self._store, self.path = store, store.parent / "backups" / store.name
        self._is_behind, self._due = False, 0.0
        self._copying: threading.Thread | None = None

    def note_edit(self) -> None:
        self._is_behind = True
        if time.monotonic() > self._due and not (self._copying and self._copying.is_alive()):
            self._is_behind, self._due = False, time.monotonic() + _SECONDS_BETWEEN
            self._copying = threading.Thread(target=self._copy, name="backup")
            self._copying.start()

    def finish(self, *, catch_up: bool) -> None:
        if self._copying:
            self._copying.join()
        if self._is_behind and catch_up:
            self._copy()
        self._is_behind = False

    def _copy(self) -> None:
        """It replaces the last one only if it is sound. Without room for it, work goes on."""
        partial = self.path.with_name(f".{uuid.uuid4().hex}.partial")
        with suppress(sqlite3.Error, OSError):
            try:
                partial.parent.mkdir(exist_ok=True)
                source = sqlite3.connect(f"{self._store.absolute().as_uri()}?mode=rw", uri=True)  # never creates it
                with closing(source), closing(sqlite3.connect(partial)) as copy:
                    source.backup(copy)
                    copy.execute("PRAGMA journal_mode=DELETE")
                    (has_cells,) = copy.execute("SELECT count(*) FROM cells").fetchone()
                    sound = has_cells and copy.execute("PRAGMA quick_check").fetchall() == [("ok",)]
                if sound:
                    partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)
