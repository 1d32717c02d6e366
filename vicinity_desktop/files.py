"""Where Vicinity keeps things, and how it writes them."""

import csv
import io
import os
import sqlite3
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from vicinity_desktop.errors import OutputError


def data_folder() -> Path:
    """A person's work: annotations and settings."""
    home = os.environ.get("VICINITY_HOME")
    return Path(home, "data") if home else platformdirs.user_data_path("Vicinity", appauthor=False)


def cache_folder() -> Path:
    """What can be computed again. It may vanish at any time."""
    home = os.environ.get("VICINITY_HOME")
    return Path(home, "cache") if home else platformdirs.user_cache_path("Vicinity", appauthor=False)


def shipped(folder: str) -> Path:
    """`resources` or `models`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def already_exists(path: Path) -> OutputError:
    return OutputError(f"{path}: a different file of this name exists. Choose another name, or add --overwrite.")


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"{path}: cannot be written ({error.strerror}). Choose another folder.")


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Fail before long work, rather than after it."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise already_exists(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def write_atomically(path: Path, content: bytes, *, overwrite: bool) -> None:
    """Write all of `content` or none of it. Without `overwrite`, only an identical file may exist."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if not overwrite and path.exists():
            if path.read_bytes() == content:
                return
            raise already_exists(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def is_damaged_database(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 255 in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """A table in which a spreadsheet will run no text as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    table = io.StringIO()
    csv.writer(table).writerows(map(inert, row) for row in rows)
    return table.getvalue().encode("utf-8-sig", errors="replace")  # without the mark, Excel misreads other scripts
