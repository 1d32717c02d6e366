"""What the parts of the window share: the open slide, the class in hand, and how regions look."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from vicinity_desktop.annotations.classes import TissueClass, class_sets
from vicinity_desktop.annotations.document import Document, open_slide
from vicinity_desktop.annotations.draft import Draft, classes_setting
from vicinity_desktop.annotations.drawing import Look
from vicinity_desktop.annotations.store import RECOVERY
from vicinity_desktop.gui.jobs import Worker
from vicinity_desktop.gui.preferences import Preferences
from vicinity_desktop.gui.session import Selection, Session
from vicinity_desktop.progress import ignore
from vicinity_desktop.slides.slide import Slide

_POLL_MS, _SLOW_MS = 1000, 400


class Workspace(QObject):
    opened = Signal()
    """`session` is another one."""
    changed = Signal()
    """The annotations or the selection changed."""
    look_changed = Signal()
    resolution_changed = Signal()
    told = Signal(str)
    """A passing remark."""
    warned = Signal(str)
    """Something that stays on screen until it is dismissed."""
    failed = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.preferences = Preferences()
        self.session: Session | None = None
        self.look = Look(fill=self.preferences.get("fill", True), opacity=self.preferences.get("opacity", Look.opacity))
        self.may_leave: Callable[[], bool] = lambda: True
        """Asked before the open slide gives way to another."""
        self._active: str | None = ""
        self._usual_classes = tuple(
            TissueClass(name, tuple(color)) for name, color in self.preferences.get("classes", [])
        ) or tuple(next(iter(class_sets().values())))
        self._opener = Worker("open", self.failed.emit, threads=2)
        self._wanted = object()
        self._closing: list[threading.Thread] = []
        self._poll = QTimer(self, interval=_POLL_MS)
        self._poll.timeout.connect(lambda: self.session and self.session.sync())
        self._poll.start()
        self.changed.connect(self._tell_of_recovery)
        self._slow = QTimer(self, singleShot=True, interval=_SLOW_MS)
        self._slow.timeout.connect(lambda: self.told.emit("Working…" if self.session and self.session.pending else ""))

    def open(
        self, find: Callable[[], Path], *, mpp: float | None = None, then: Callable[[], object] | None = None
    ) -> None:
        """`find` runs in the background. The open slide stays until the new one is ready, and if that fails."""
        ticket = self._wanted = object()

        def load() -> tuple[Slide, Document]:
            slide = open_slide(find(), mpp=mpp)
            try:
                return slide, Document.open(slide.fingerprint)
            except Exception:
                slide.close()
                raise

        def show(loaded: tuple[Slide, Document]) -> None:
            session = Session(*loaded, on_change=self.changed.emit, on_error=self.failed.emit)
            if ticket is not self._wanted or not self.may_leave():
                self._retire(session)
                return
            self._retire(self.session)
            self.session, self.look = session, replace(self.look, hidden=frozenset())
            self.told.emit("")
            self.opened.emit()
            self.changed.emit()
            if then:
                then()

        self.told.emit("Opening…")
        self._opener.submit(load, show)

    def _tell_of_recovery(self) -> None:
        if (session := self.session) and session.now.settings.get(RECOVERY):
            session.run(
                lambda _: session.document.take_recovery_note(), lambda note: self.warned.emit(note) if note else None
            )

    def _retire(self, session: Session | None) -> None:
        self._closing = [thread for thread in self._closing if thread.is_alive()]
        if session:
            self._closing.append(session.close())

    def close(self) -> None:
        """Waits until every edit is stored."""
        self._poll.stop()
        self._opener.stop()
        self._retire(self.session)
        self.session = None
        self.opened.emit()
        for thread in self._closing:
            thread.join()

    @property
    def selection(self) -> Selection:
        return self.session.now.selection if self.session else ()

    @property
    def mpp(self) -> float | None:
        return self.session.slide.mpp if self.session else None

    def state_mpp(self, mpp: float) -> None:
        if session := self.session:
            session.slide.state_mpp(mpp)
            session.run(lambda _: session.document.remember("mpp", mpp))
            self.resolution_changed.emit()

    @property
    def classes(self) -> tuple[TissueClass, ...]:
        """A slide with none of its own starts with those last arranged."""
        return (self.session.now.content.classes if self.session else ()) or self._usual_classes

    @property
    def active_class(self) -> TissueClass | None:
        """What the drawing tools paint."""
        if self._active is None:
            return None
        return next((tissue for tissue in self.classes if tissue.name == self._active), self.classes[0])

    def activate(self, name: str | None) -> None:
        """What is about to be painted must be visible."""
        self._active = name
        self.restyle(hidden=self.look.hidden - {name})

    def restyle(self, **changes: Any) -> None:
        self.look = replace(self.look, **changes)
        self.preferences.set("fill", self.look.fill)
        self.preferences.set("opacity", self.look.opacity)
        if self.session and (hidden := changes.get("hidden")):  # what cannot be seen must not be deleted by a key
            self.session.select(lambda _, selection: [p for p in selection if p.identity.class_name not in hidden])
        self.look_changed.emit()

    def edit[T](
        self, label: str, change: Callable[[Draft, Selection], T], then: Callable[[T], object] = ignore
    ) -> None:
        """One step of undo. `change` runs in the background."""
        if not (session := self.session):
            return
        document, classes, began = session.document, self.classes, time.monotonic()

        def done(result: T) -> None:
            if time.monotonic() - began > _SLOW_MS / 1000:
                self.told.emit("")
            self._slow.stop()
            then(result)

        def work(selection: Selection) -> T:
            if not document.content.classes:
                document.edit(None, lambda draft: draft.add_classes(classes))
            return document.edit(label, lambda draft: change(draft, selection))

        self._slow.start()
        session.run(work, done)

    def edit_classes(self, label: str, change: Callable[[Draft], None]) -> None:
        def keep(_: None) -> None:
            self._usual_classes = self.classes
            self.preferences.set("classes", classes_setting(self.classes))

        self.edit(label, lambda draft, _: change(draft), keep)
