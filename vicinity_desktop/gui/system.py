"""Whether a window can open here. Qt would abort without saying what to do."""

import ctypes
import importlib
import os
import sys
from pathlib import Path

from vicinity_desktop.errors import DesktopError

_DEBIAN_PACKAGES = (
    "libegl1 libgl1 libdbus-1-3 libfontconfig1 libglib2.0-0 libxkbcommon-x11-0 "
    "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"
)


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def require_qt() -> None:
    """On Linux, Qt relies on the system's own libraries."""
    try:
        importlib.import_module("PySide6.QtWidgets")
        platform = os.environ.get("QT_QPA_PLATFORM") or ("wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb")
        plugin = Path(*importlib.import_module("PySide6").__path__, "Qt", "plugins", "platforms", "libqxcb.so")
        if platform == "xcb" and plugin.exists():
            ctypes.CDLL(str(plugin))
    except (ImportError, OSError) as error:
        raise DesktopError(
            f"The window needs a system library ({error}). On Debian or Ubuntu: sudo apt install {_DEBIAN_PACKAGES}"
        ) from error
