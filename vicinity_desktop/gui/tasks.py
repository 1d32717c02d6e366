"""Long work that belongs to no slide, in a process of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Signal

from vicinity_desktop.apart import Apart, Line
from vicinity_desktop.gui.jobs import OnError, Worker
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.progress import Monitor, Progress, ignore

_CANCEL_SECONDS = 30  # training finishes its step and writes a checkpoint


class Task(QObject):
    """One piece of work at a time. Its process ends with it, and gives its memory back."""

    progressed = Signal(object)
    """A `Progress`, or None when the work has ended."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._worker = Worker("task", workspace.failed.emit)
        self._work: tuple[Apart, Monitor] | None = None

    @property
    def running(self) -> bool:
        return self._work is not None

    def start[T](
        self,
        errand: Callable[[Line], T],
        then: Callable[[T], object],
        failed: OnError,
        *,
        notice: Callable[[str], object],
        receive: Callable[[Any], object] = ignore,
    ) -> None:
        """The callbacks run on the main thread. `failed` also gets `Cancelled`."""
        if self._work:
            return

        def posted(callback: Callable[[Any], object]) -> Callable[[Any], None]:
            return lambda value: self._worker.post(partial(callback, value))

        def work() -> T:
            try:
                return apart.call(errand, monitor, receive=posted(receive))
            finally:
                apart.close()

        def end(callback: Callable[[Any], object], outcome: object) -> None:
            self._work = None
            self.progressed.emit(None)
            callback(outcome)

        apart, monitor = self._work = (
            Apart(cancel_seconds=_CANCEL_SECONDS),
            Monitor(posted(self.progressed.emit), posted(notice)),
        )
        self.progressed.emit(Progress("Starting"))
        self._worker.submit(work, partial(end, then), partial(end, failed))

    def cancel(self) -> None:
        if self._work:
            self._work[1].cancel.set()
            self.progressed.emit(Progress("Stopping"))

    def close(self) -> None:
        self._worker.stop()
        if self._work:
            self._work[0].close()
