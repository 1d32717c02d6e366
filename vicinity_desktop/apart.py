"""Work in a process of its own.

Importing torch holds the interpreter lock for longer than a window may stall. A process also runs at a lower
priority, and can crash without taking anyone's work along.
"""

import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from vicinity_desktop.errors import Cancelled, DeviceError, VicinityError
from vicinity_desktop.progress import Monitor, ignore
from vicinity_desktop.workers import hide_triton

_POLL_SECONDS = 0.05


@dataclass
class Line:
    """What a function that runs apart has of its caller."""

    monitor: Monitor
    send: Callable[[object], None]
    """Any thread may call it."""
    latest: Any
    """The newest value of what the caller is watching."""


def _nothing() -> None:
    return None


class Apart:
    """Calls block the calling thread, one at a time, and run their callbacks on it.

    The process starts with the first call, and lasts until `close`. It may be killed at any moment, so what it runs
    must write only whole files and whole transactions.
    """

    def __init__(self, *, cancel_seconds: float = 3) -> None:
        self._cancel_seconds = cancel_seconds
        self._process: Any = None
        self._pipe: Any = None
        self._busy = threading.Lock()
        self._closed = False

    def call[T](
        self,
        function: Callable[[Line], T],
        monitor: Monitor,
        *,
        receive: Callable[[Any], None] = ignore,
        watch: Callable[[], object] = _nothing,
    ) -> T:
        """`function` and its result must be picklable."""
        with self._busy:
            monitor.check()
            if self._closed:
                raise Cancelled
            if self._process is None or not self._process.is_alive():
                self._start()
            try:
                kind, value = self._follow(function, monitor, receive, watch)
            except BaseException as error:
                self._stop()
                if isinstance(error, EOFError | ConnectionError):
                    raise DeviceError(
                        "The model stopped, perhaps for lack of memory. Start it again to go on from there."
                    ) from error
                raise
        if kind == "error":
            raise value
        result: T = value
        return result

    def _follow(
        self,
        function: Callable[[Line], object],
        monitor: Monitor,
        receive: Callable[[Any], None],
        watch: Callable[[], object],
    ) -> tuple[str, Any]:
        handlers: dict[str, Callable[[Any], None]] = {
            "sent": receive,
            "progress": monitor.progress,
            "notice": monitor.notice,
        }
        latest, cancelled_at = watch(), None
        self._pipe.send(("call", (function, latest)))
        while True:
            if self._closed or (cancelled_at and time.monotonic() - cancelled_at > self._cancel_seconds):
                raise Cancelled
            if monitor.cancel.is_set() and not cancelled_at:
                cancelled_at = time.monotonic()
                self._pipe.send(("cancel", None))
            elif (now := watch()) != latest:
                self._pipe.send(("latest", latest := now))
            if self._pipe.poll(_POLL_SECONDS):
                kind, value = self._pipe.recv()
                if kind not in handlers:
                    return kind, value
                handlers[kind](value)

    def _start(self) -> None:
        # A daemon may have no children, lest they outlive it. This one ends with its parent.
        multiprocessing.current_process().daemon = False
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process.close()
            self._pipe.close()
            self._process = None

    def close(self) -> None:
        """Any thread may call it. A call under way ends as cancelled."""
        self._closed = True
        with self._busy:
            self._stop()


class _Server:
    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._calls: queue.SimpleQueue[tuple[Callable[[Line], object], Line]] = queue.SimpleQueue()
        self._sending = threading.Lock()

    def _send(self, kind: str, value: object) -> None:
        with self._sending, suppress(OSError):  # the listener ends the process
            self._pipe.send((kind, value))

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                kind, value = self._pipe.recv()
                if kind == "call":
                    monitor = Monitor(lambda now: self._send("progress", now), lambda text: self._send("notice", text))
                    line = Line(monitor, lambda sent: self._send("sent", sent), value[1])
                    self._calls.put((value[0], line))
                elif kind == "latest":
                    line.latest = value
                else:
                    line.monitor.cancel.set()
        os._exit(0)  # the parent is gone

    def work(self) -> None:
        while True:
            function, line = self._calls.get()
            try:
                self._send("result", function(line))
            except (VicinityError, Cancelled) as error:
                self._send("error", error)
            except Exception:
                self._send("error", RuntimeError(traceback.format_exc()))


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":
        import ctypes

        below_normal_priority, this_process = 0x4000, ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetPriorityClass(this_process, below_normal_priority)
    else:
        os.nice(10)
    hide_triton()
    server = _Server(pipe)
    threading.Thread(target=server.listen, daemon=True).start()
    server.work()
