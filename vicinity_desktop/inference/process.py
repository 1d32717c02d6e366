"""A segmenter that works in a process of its own.

Importing torch holds the interpreter lock for longer than a window may stall. A process also runs at a lower
priority, and can crash without taking anyone's work along.
"""

import multiprocessing
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vicinity_desktop.annotations.proposals import Tile
from vicinity_desktop.errors import Cancelled, DeviceError, VicinityError
from vicinity_desktop.inference.segmentation import WHOLE_SLIDE, Request, Segmenter
from vicinity_desktop.memory.slide_memory import Scores
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import Box, Cell
from vicinity_desktop.slides.slide import Slide

_POLL_SECONDS = 0.05
_CANCEL_PATIENCE = 3 / _POLL_SECONDS


@dataclass(frozen=True)
class _Job:
    path: Path
    mpp: float
    view_px: Box | None
    work: Request | Cell | None
    """None only prepares."""


class ProcessSegmenter(Segmenter):
    """Calls block the calling thread, one at a time, and run their callbacks on it."""

    def __init__(self, model: ModelFile, *, device: str = "auto") -> None:
        super().__init__(model, device=device)
        self._process: Any = None
        self._pipe: Any = None
        self._busy = threading.Lock()
        self._closed = False

    def segment(self, slide: Slide, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED) -> list[Tile]:
        plain = replace(request, view_px=WHOLE_SLIDE.view_px, on_tile=WHOLE_SLIDE.on_tile)
        tiles: list[Tile] = self._call(slide, plain, request.view_px, request.on_tile, monitor)
        return tiles

    def patch_without_context(self, slide: Slide, cell: Cell, monitor: Monitor = UNWATCHED) -> Scores:
        scores: Scores = self._call(slide, cell, WHOLE_SLIDE.view_px, WHOLE_SLIDE.on_tile, monitor)
        return scores

    def prepare(self, slide: Slide, monitor: Monitor = UNWATCHED) -> None:
        self._call(slide, None, WHOLE_SLIDE.view_px, WHOLE_SLIDE.on_tile, monitor)

    def _call(
        self,
        slide: Slide,
        work: Request | Cell | None,
        view_px: Callable[[], Box | None],
        on_tile: Callable[[Tile], None],
        monitor: Monitor,
    ) -> Any:
        with self._busy:
            monitor.check()
            if self._closed:
                raise Cancelled
            if self._process is None or not self._process.is_alive():
                self._start()
            try:
                job = _Job(slide.path, slide.require_mpp(), view_px(), work)
                self._pipe.send(("job", job))
                kind, value = self._follow(job.view_px, view_px, on_tile, monitor)
            except BaseException as error:
                self._stop()
                if isinstance(error, EOFError | ConnectionError):
                    raise DeviceError(
                        f"{slide.path}: the model stopped, perhaps for lack of memory. Segment again to resume."
                    ) from error
                raise
        if kind == "error":
            raise value
        return value

    def _follow(
        self, view: Box | None, view_px: Callable[[], Box | None], on_tile: Callable[[Tile], None], monitor: Monitor
    ) -> tuple[str, Any]:
        handlers: dict[str, Callable[[Any], None]] = {
            "tile": on_tile,
            "progress": monitor.progress,
            "notice": monitor.notice,
        }
        waited = 0
        while True:
            if self._closed:
                raise Cancelled
            if monitor.cancel.is_set():
                if not waited:
                    self._pipe.send(("cancel", None))
                if (waited := waited + 1) > _CANCEL_PATIENCE:
                    raise Cancelled
            elif (now := view_px()) != view:
                self._pipe.send(("view", view := now))
            if self._pipe.poll(_POLL_SECONDS):
                kind, value, self.device_label = self._pipe.recv()
                if kind not in handlers:
                    return kind, value
                handlers[kind](value)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self.model, self._device_name), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self) -> None:
        if self._process:
            self._process.kill()  # safe at any moment: it writes only whole transactions, and only to the cache
            self._process.join()
            self._pipe.close()
            self._process = None

    def close(self) -> None:
        """Any thread may call it. A call under way ends as cancelled."""
        self._closed = True
        with self._busy:
            self._stop()


class _Server:
    def __init__(self, pipe: Any, segmenter: Segmenter) -> None:
        self._pipe, self._segmenter = pipe, segmenter
        self._jobs: queue.SimpleQueue[tuple[_Job, Monitor]] = queue.SimpleQueue()
        self._view: Box | None = None
        self._sending = threading.Lock()

    def _send(self, kind: str, value: object) -> None:
        with self._sending, suppress(OSError):  # the listener ends the process
            self._pipe.send((kind, value, self._segmenter.device_label))

    def listen(self) -> None:
        cancel = threading.Event()
        with suppress(EOFError, OSError):
            while True:
                kind, value = self._pipe.recv()
                if kind == "job":
                    cancel, self._view = threading.Event(), value.view_px
                    monitor = Monitor(
                        lambda p: self._send("progress", p), lambda text: self._send("notice", text), cancel
                    )
                    self._jobs.put((value, monitor))
                elif kind == "view":
                    self._view = value
                else:
                    cancel.set()
        os._exit(0)  # the parent is gone

    def work(self) -> None:
        while True:
            job, monitor = self._jobs.get()
            try:
                with Slide(job.path, mpp=job.mpp) as slide:
                    if isinstance(job.work, Request):
                        request = replace(job.work, view_px=lambda: self._view, on_tile=lambda t: self._send("tile", t))
                        self._send("result", self._segmenter.segment(slide, request, monitor))
                    elif job.work is None:
                        self._segmenter.prepare(slide, monitor)
                        self._send("result", None)
                    else:
                        self._send("result", self._segmenter.patch_without_context(slide, job.work, monitor))
            except (VicinityError, Cancelled) as error:
                self._send("error", error)
            except Exception:
                self._send("error", RuntimeError(traceback.format_exc()))


def _serve(pipe: Any, model: ModelFile, device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":
        import ctypes

        below_normal_priority, this_process = 0x4000, ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetPriorityClass(this_process, below_normal_priority)
    else:
        os.nice(10)
    server = _Server(pipe, Segmenter(model, device=device))
    threading.Thread(target=server.listen, daemon=True).start()
    server.work()
