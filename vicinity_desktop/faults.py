"""Errors that nobody foresaw: they are logged in full, and told in a line."""

import platform
import traceback
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from vicinity_desktop.files import data_folder

_LARGEST_LOG_BYTES = 1 << 20


def fault_report(error: BaseException) -> str:
    heading = f"{datetime.now():%Y-%m-%d %H:%M:%S}, Vicinity {version('vicinity-desktop')}, {platform.platform()}"
    return f"{heading}\n{''.join(traceback.format_exception(error))}"


def log_fault(error: BaseException) -> Path | None:
    """Returns the log's path, or None if it cannot be written."""
    path = data_folder() / "errors.log"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        full = path.exists() and path.stat().st_size > _LARGEST_LOG_BYTES
        with path.open("w" if full else "a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{fault_report(error)}\n")
    except OSError:
        return None
    return path


def explain_unexpected(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check that its drive is connected, and that you may use it."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Close other programs, and try again."
    cause = traceback.format_exception_only(error)[0].strip().partition("\n")[0][:200]
    log = log_fault(error)
    return f"Something unexpected went wrong ({cause}).{f' Please report it, with {log}.' if log else ''}"
