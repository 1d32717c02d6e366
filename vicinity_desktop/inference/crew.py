"""Processes that take over work for which many threads would queue at the interpreter lock."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from vicinity_desktop.apart import Apart, Line
from vicinity_desktop.errors import Cancelled, DeviceError
from vicinity_desktop.progress import UNWATCHED
from vicinity_desktop.workers import usable_cores

_FEWEST_CORES, _MOST_HELPERS = 6, 8


class Crew:
    """Nobody waits for a helper: while none is free, the caller does the work. Any thread may use it."""

    def __init__(self) -> None:
        cores = usable_cores()
        self._size = min(_MOST_HELPERS, cores // 2) if cores >= _FEWEST_CORES else 0
        self._helpers: list[Apart] = []
        self._free: queue.SimpleQueue[Apart] = queue.SimpleQueue()
        self._hiring = threading.Lock()

    def hire(self, warm_up: Callable[[], object]) -> None:
        """Start the helpers, if they are not running. Each is free once it has called `warm_up`."""

        def start(helper: Apart) -> None:
            with suppress(Cancelled, DeviceError, OSError):
                self._give(helper, warm_up)

        with self._hiring:
            while len(self._helpers) < self._size:
                self._helpers.append(Apart())
                threading.Thread(target=start, args=self._helpers[-1:], name="hiring", daemon=True).start()

    def call[T](self, work: Callable[[], T]) -> T:
        """`work` must change nothing, and be picklable, as must its result."""
        with suppress(queue.Empty, Cancelled, DeviceError):  # a helper that died is not asked again
            return self._give(self._free.get_nowait(), work)
        return work()

    def _give[T](self, helper: Apart, work: Callable[[], T]) -> T:
        result = helper.call(partial(_perform, work), UNWATCHED)
        self._free.put(helper)
        return result

    def dismiss(self) -> None:
        with self._hiring:
            while self._helpers:
                self._helpers.pop().close()
            self._free = queue.SimpleQueue()


def _perform[T](work: Callable[[], T], _: Line) -> T:
    return work()
