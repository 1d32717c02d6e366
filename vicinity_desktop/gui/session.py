"""One open slide: its annotations, its selection, and the threads that serve it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from vicinity_desktop.annotations.content import Content, Picked
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.regions import State
from vicinity_desktop.errors import StoreError
from vicinity_desktop.gui.jobs import Latest, OnError, Worker
from vicinity_desktop.progress import Monitor, ignore
from vicinity_desktop.slides.slide import Slide

Selection = tuple[Picked, ...]


@dataclass(frozen=True)
class Snapshot:
    content: Content
    selection: Selection = ()
    undo_label: str | None = None
    redo_label: str | None = None
    save_error: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    last_step: object = None


class Session:
    """Edits and selections queue on one thread, so they apply in the order given, and the window never waits.

    The main thread calls it, and reads only `now`.
    """

    def __init__(self, slide: Slide, document: Document, *, on_change: Callable[[], None], on_error: OnError) -> None:
        self.slide, self.document = slide, document
        self.now = Snapshot(document.content, settings=document.settings)
        self.pending = 0
        self.monitor = Monitor()
        """Cancelled when the session closes."""
        self.resources = ExitStack()
        """Closed once no worker is left to use them."""
        self._on_change, self._on_error = on_change, on_error
        self._editor = Worker("edits", on_error)
        self._workers: list[Worker] = []
        self._syncing = False
        self._selection: Selection = ()
        self._selected_in = document.content

    def worker(self, name: str, *, threads: int = 1) -> Worker:
        """A worker that ends with the session."""
        self._workers.append(Worker(name, self._on_error, threads=threads))
        return self._workers[-1]

    def latest[T](self, name: str, then: Callable[[T], None]) -> Latest[T]:
        return Latest(self.worker(name), then, self._on_error)

    def run[T](self, work: Callable[[Selection], T], then: Callable[[T], object] = ignore) -> None:
        """Queue work behind the edits made so far. It is given the selection as it then is."""

        def perform() -> tuple[T, Snapshot]:
            result, document = work(self._current_selection()), self.document
            selection, error = self._current_selection(), document.save_error
            labels = document.undo_label, document.redo_label
            return result, Snapshot(
                self._selected_in,
                selection,
                *labels,
                str(error) if error else None,
                document.settings,
                document.last_step,
            )

        def done(outcome: tuple[T, Snapshot]) -> None:
            self.pending -= 1
            if outcome[1] != self.now:
                self.now = outcome[1]
                self._on_change()
            then(outcome[0])

        def failed(error: Exception) -> None:
            self.pending -= 1
            self._on_error(error)

        self.pending += 1
        self._editor.submit(perform, done, failed)

    def select(self, choose: Callable[[Content, Selection], Sequence[Picked | None]]) -> None:
        def work(selection: Selection) -> None:
            self._selection = tuple(filter(None, choose(self._selected_in, selection)))

        self.run(work)

    def _current_selection(self) -> Selection:
        before, content = self._selected_in, self.document.content
        if content is not before:

            def again(picked: Picked) -> Picked | None:
                untouched = picked.pieces and all(content.at(cell) is before.at(cell) for cell in picked.pieces)
                return picked if untouched and picked.identity.state is State.PROPOSED else content.pick_again(picked)

            self._selection = tuple({p.identity.id: p for p in map(again, self._selection) if p}.values())
            self._selected_in = content
        return self._selection

    def sync(self) -> None:
        """Show what a model run or another window has stored, and try again to store what could not be."""
        if not self._syncing:
            self._syncing = True
            self.run(lambda _: self._catch_up())

    def _catch_up(self) -> None:
        self._syncing = False
        if self.document.save_error:
            self.document.edit(None, ignore)
        with suppress(StoreError):  # the next edit reports it
            self.document.refresh()

    def flush(self) -> StoreError | None:
        """Wait for the queued edits. Returns why some are not stored, if so."""
        if self.pending or self.document.save_error:
            self._editor.submit(self._catch_up).result()
        return self.document.save_error

    def close(self) -> threading.Thread:
        """Returns at once. The thread returned stores the queued edits and closes the files."""
        self.monitor.cancel.set()
        self._editor.stop(finish_queue=True)
        for worker in self._workers:
            worker.stop()

        def finish() -> None:
            self._editor.join()
            self.slide.close()  # which cuts long reads short
            for worker in self._workers:
                worker.join()
            self.resources.close()
            self.document.close()

        thread = threading.Thread(target=finish, name="closing")
        thread.start()
        return thread
