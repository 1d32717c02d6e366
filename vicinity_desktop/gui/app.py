"""Starts the window."""

import gc
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QEvent, Signal
from PySide6.QtGui import QFileOpenEvent, QIcon
from PySide6.QtWidgets import QApplication

from vicinity_desktop.files import shipped
from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.window import Window

_SWITCH_SECONDS = 0.0005


class _Application(QApplication):
    file_opened = Signal(str)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QFileOpenEvent):  # how macOS passes on a double click
            self.file_opened.emit(event.file())
        return super().event(event)


def application() -> _Application:
    # A frame gives up the interpreter lock many times, and each time waits up to this long to get it back.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # or each full collection would walk all that was imported, and stall the window
    app = _Application(["vicinity"])
    app.setApplicationName("Vicinity")
    app.setDesktopFileName("vicinity")
    app.setStyle("Fusion")
    app.setWindowIcon(QIcon(str(shipped("resources") / "icon.svg")))
    return app


def run(paths: Sequence[Path], *, mpp: float | None = None, sample: bool = False, device: str | None = None) -> None:
    """Returns when the window is closed."""
    app = application()
    window = Window(device=device)

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.__excepthook__(kind, error, trace)
        dialogs.show_error(window, error)

    sys.excepthook = report
    app.file_opened.connect(lambda name: window.opening.open([Path(name)]))
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: window.close() and app.quit())
    window.opening.open_sample() if sample else window.opening.open(paths, mpp=mpp)
    window.show()
    app.exec()
