"""Background work whose results are applied on the main thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial

from PySide6.QtCore import QObject, Qt, Signal

from vicinity_desktop.errors import Cancelled
from vicinity_desktop.progress import ignore

OnError = Callable[[Exception], None]


class _MainThread(QObject):
    posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.posted.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def _call(self, function: Callable[[], None]) -> None:
        function()


_main_thread = cache(_MainThread)


class Worker:
    """Made on the main thread. Once it is stopped, no callback of its runs, so a late result lands nowhere."""

    def __init__(self, name: str, on_error: OnError, *, threads: int = 1) -> None:
        self._main, self._on_error = _main_thread(), on_error
        self._pool = ThreadPoolExecutor(threads, name)
        self._stopped = False

    def submit[T](
        self, work: Callable[[], T], then: Callable[[T], object] = ignore, failed: OnError | None = None
    ) -> Future[None]:
        """`work` runs in the background. Then `then` gets its result, or `failed` its error, on the main thread."""

        def run() -> None:
            try:
                self.post(partial(then, work()))
            except Exception as error:
                if failed or not isinstance(error, Cancelled):
                    self.post(partial(failed or self._on_error, error))

        if self._stopped:  # parts of the window learn one after another that the slide has changed
            dropped: Future[None] = Future()
            dropped.set_result(None)
            return dropped
        return self._pool.submit(run)

    def post(self, function: Callable[[], object]) -> None:
        """Run a function on the main thread. Any thread may call it."""
        self._main.posted.emit(lambda: self._stopped or function())

    def stop(self, *, finish_queue: bool = False) -> None:
        self._stopped = True
        self._pool.shutdown(wait=False, cancel_futures=not finish_queue)

    def join(self) -> None:
        self._pool.shutdown()


class Latest[T]:
    """A job that is asked for more often than it can run. Only the newest request waits for the one under way."""

    def __init__(self, worker: Worker, then: Callable[[T], None], on_error: OnError) -> None:
        self._worker, self._then, self._on_error = worker, then, on_error
        self._waiting: Callable[[], T] | None = None
        self._running = False

    def request(self, work: Callable[[], T]) -> None:
        if self._running:
            self._waiting = work
        else:
            self._running = True
            self._worker.submit(work, self._done, self._failed)

    def _next(self) -> None:
        work, self._waiting, self._running = self._waiting, None, False
        if work:
            self.request(work)

    def _done(self, result: T) -> None:
        self._next()
        self._then(result)

    def _failed(self, error: Exception) -> None:
        self._next()
        self._on_error(error)
