"""Teach: the person's regions adapt the model, and the proposals follow."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.gui import dialogs, library
from vicinity_desktop.gui.jobs import Worker
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.datasets import outlines_of
from vicinity_desktop.learning.teaching.course import Course, lesson_from
from vicinity_desktop.progress import Monitor

_UNDO_STEPS = 20
_NOTHING_TO_LEARN = "There is nothing to learn from yet. Paint a few strokes on the tissue, or accept some proposals."


class Teaching(QObject):
    changed = Signal()

    def __init__(
        self, parent: QWidget, workspace: Workspace, segmenting: Segmenting, ensure_mpp: Callable[[], bool]
    ) -> None:
        super().__init__(parent)
        self._parent, self._workspace, self._segmenting, self._ensure_mpp = parent, workspace, segmenting, ensure_mpp
        self.live = False
        self.only_drawn = False
        self._history: list[tuple[Course, object]] = []
        """What was taught before each lesson, and the edit that came last before it."""
        self._step: object = None
        self._saver = Worker("saving a model", workspace.failed.emit)
        workspace.opened.connect(self._on_opened)
        workspace.changed.connect(self._on_edit)
        segmenting.model_changed.connect(self._on_model)
        segmenting.taught.connect(self.changed)

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    @property
    def lesson_after(self) -> object:
        """While this is the last edit, Undo takes back a lesson instead. In live mode, lessons follow the edits."""
        return self._history[-1][1] if self._history and not self.live else object()

    def _on_model(self) -> None:
        self._history, self.only_drawn = [], self._segmenting.course.only_drawn
        self.changed.emit()

    def _on_opened(self) -> None:
        self._step, self._history = None, [(course, object()) for course, _ in self._history]

    def _on_edit(self) -> None:
        if (session := self._workspace.session) and session.now.last_step is not self._step:
            self._step = session.now.last_step
            if self.live and session.slide.mpp:
                self.teach()

    def set_live(self, live: bool) -> None:
        self.live = live
        self.changed.emit()

    def set_only_drawn(self, only_drawn: bool) -> None:
        self.only_drawn = only_drawn
        self.changed.emit()
        if self._segmenting.course.lessons:
            self.teach()

    def teach(self) -> None:
        if not (session := self._workspace.session) or not self._ensure_mpp():
            return
        only_drawn, slide = self.only_drawn, session.slide

        def learn(course: Course, segmenter: Segmenter, monitor: Monitor) -> Course:
            content = session.document.content
            lesson = lesson_from(segmenter, slide, outlines_of(content.decisions()), content.classes, monitor)
            if lesson is None and not course.lessons:
                raise TrainingDataError(_NOTHING_TO_LEARN)
            return replace(course.with_lesson(slide.fingerprint, lesson), only_drawn=only_drawn)

        session.run(lambda _: None, lambda _: self._segmenting.reteach(learn, self._remember))  # behind the last stroke

    def _remember(self, before: Course) -> None:
        self._history = [*self._history, (before, self._step)][-_UNDO_STEPS:]

    def undo(self) -> None:
        if self._history and self._ensure_mpp():
            earlier, _ = self._history.pop()
            self.only_drawn = earlier.only_drawn
            self._segmenting.reteach(lambda *_: earlier)

    def forget(self) -> None:
        question = "Forget all that this model was taught, on every slide? Your regions and saved models stay."
        if self._ensure_mpp() and dialogs.choose(self._parent, question, "Forget"):
            self._segmenting.reteach(lambda *_: Course(), self._remember)

    def save(self) -> None:
        course, model = self._segmenting.course, self._segmenting.opened
        if not model or not course.lessons or not (name := dialogs.ask_text(self._parent, "Name the taught model")):
            return

        def write() -> Path:
            path = course.save_model(model, library.new_path("models", name)).path
            Course.drop_kept(model)  # the new file has it all, and the old model is as it was
            return path

        def adopt(path: Path) -> None:
            self._segmenting.choose_model(path)
            self._workspace.told.emit(f"Saved as {path}.")

        self._saver.submit(write, adopt)

    def close(self) -> None:
        self._saver.stop(finish_queue=True)
        self._saver.join()
