"""Choose, train, compare. It is not modal, and training goes on while it is hidden."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QDialog, QFileDialog, QHBoxLayout, QLabel, QStackedWidget, QVBoxLayout, QWidget

from vicinity_desktop.errors import Cancelled, VicinityError
from vicinity_desktop.gui import dialogs, errands, library
from vicinity_desktop.gui.jobs import Worker
from vicinity_desktop.gui.opening import Opening
from vicinity_desktop.gui.panels.status import ProgressRow
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.tasks import Task
from vicinity_desktop.gui.theme import button, label, table_of
from vicinity_desktop.gui.training.choices import Choices
from vicinity_desktop.gui.training.curves import Curves
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.learning.datasets import LabelledSlide, annotated_slides, find_labelled_slides
from vicinity_desktop.learning.reports import Trained, dice_table
from vicinity_desktop.learning.survey import Survey
from vicinity_desktop.progress import Monitor


class TrainingDialog(QDialog):
    def __init__(
        self, parent: QWidget, workspace: Workspace, segmenting: Segmenting, opening: Opening, task: Task
    ) -> None:
        super().__init__(parent)
        self._workspace, self._segmenting, self._opening, self._task = workspace, segmenting, opening, task
        self._reader, self._reading = Worker("training data", workspace.failed.emit), Monitor()
        self._trained: Path | None = None
        self.setWindowTitle("Train a model")
        self.resize(860, 640)
        self.choices, self.curves, self._outcome = Choices(), Curves(), QWidget()
        self._pages, self.state, self.notes = QStackedWidget(), label(), dialogs.notes_box([])
        for page in (self.choices, self.curves, self._outcome):
            self._pages.addWidget(page)
        self._folder, self.start = button("Another folder…", self._browse), button("Train", self._train, "primary")
        self._again, self.use = button("Train another", self.begin), button("Use the new model", self._use, "primary")
        self.start.setDefault(True)
        row, layout = QHBoxLayout(), QVBoxLayout(self)
        row.addWidget(self._folder)
        row.addWidget(self._again)
        row.addStretch()
        for widget in (ProgressRow(task.progressed, task.cancel), button("Close", self.hide), self.start, self.use):
            row.addWidget(widget)
        layout.addWidget(self.state)
        layout.addWidget(self._pages, stretch=1)
        layout.addWidget(self.notes)
        layout.addLayout(row)
        self.choices.changed.connect(lambda: self.start.setEnabled(len(self.choices.class_names) > 1))
        task.progressed.connect(lambda now: self.curves.add(now) if now else None)

    def _turn_to(self, page: QWidget, state: str) -> None:
        self._pages.setCurrentWidget(page)
        self.state.setText(state)
        for control, its_page in (
            (self._folder, self.choices),
            (self.start, self.choices),
            (self._again, self._outcome),
            (self.use, self._outcome),
        ):
            control.setVisible(page is its_page)

    def _note(self, text: str) -> None:
        self.notes.appendPlainText(text)
        self.notes.show()

    def present(self) -> None:
        if not self._task.running and self._trained is None and not self.isVisible():
            self.begin()
        self.show()
        self.raise_()

    def begin(self) -> None:
        """With the slides of the list."""
        slides = {path: self._opening.stated_mpp(path) for path in self._opening.slide_list.paths}

        def find(monitor: Monitor) -> list[LabelledSlide]:
            by_mpp = {mpp: [path for path in slides if slides[path] == mpp] for mpp in set(slides.values())}
            return [
                s
                for mpp, paths in by_mpp.items()
                for s in annotated_slides(paths, mpp=mpp, prefer_stored=True, monitor=monitor)
            ]

        if session := self._workspace.session:
            session.flush()
        self._read(find)

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A folder of annotated slides, or of images and masks"):
            self._read(lambda monitor: find_labelled_slides(Path(folder), prefer_stored=True, monitor=monitor))

    def _read(self, find: Callable[[Monitor], list[LabelledSlide]]) -> None:
        if not (start := self._segmenting.opened):
            return
        self._reading.cancel.set()
        notes, self._trained = list[str](), None
        monitor = self._reading = Monitor(notice=notes.append)
        self.choices.advanced.start_from(start)
        self.choices.show_survey(None)
        self.notes.clear()
        self.notes.hide()
        self._turn_to(self.choices, "Reading the annotations…")
        recipe, title = self.choices.recipe(), library.model_title(self._segmenting.model_name)

        def show(survey: Survey) -> None:
            if monitor is self._reading:
                self.choices.show_survey(survey)
                for note in (*survey.notes(), *notes):
                    self._note(note)
                found = f"Starting from: {title}. Only what a person drew or accepted is learnt from."
                self.state.setText(
                    found
                    if survey.censuses
                    else "No slide in the list has annotations. Draw or accept some, or choose another folder."
                )

        self._reader.submit(
            lambda: recipe.survey(find(monitor), monitor),
            show,
            lambda error: self._failed(error) if monitor is self._reading else None,
        )

    def _train(self) -> None:
        if not (survey := self.choices.survey):
            return
        recipe = self.choices.recipe(self._segmenting.device)
        errand = partial(errands.train, survey, library.new_path("models", self.choices.name.text()), recipe)
        self.curves.restart()
        self._turn_to(self.curves, "You can close this and go on annotating. The model will be in the Model menu.")
        self._task.start(errand, lambda result: self._show_outcome(*result), self._failed, notice=self._note)

    def _failed(self, error: Exception) -> None:
        stopped = isinstance(error, Cancelled)
        self._turn_to(self.choices, "Stopped. Train with the same choices to go on from there." if stopped else "")
        if isinstance(error, VicinityError) and self.isVisible():
            self.state.setText(str(error))
        elif not stopped:
            self._workspace.failed.emit(error)

    def _show_outcome(self, trained: Trained, picture: bytes | None) -> None:
        self._trained, title = trained.model.path, library.model_title(trained.model.path)
        self._outcome.deleteLater()
        self._pages.addWidget(page := QWidget())
        self._outcome, layout, state = page, QVBoxLayout(page), f"{title} is ready."
        if trained.scores and picture:
            state += f" Scored by {trained.model.card.scores['method']}."
            state += (
                " 'Before' is the model that it started from."
                if trained.start_scores
                else " The model that it started from knows none of these classes."
            )
            pixmap, shown = QPixmap(), QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
            pixmap.loadFromData(picture)
            pixmap.setDevicePixelRatio(max(pixmap.width() / 820, pixmap.height() / 290))
            shown.setPixmap(pixmap)
            layout.addWidget(table_of(dice_table(trained.scores, trained.start_scores)), stretch=1)
            layout.addWidget(shown)
        self._turn_to(page, state)
        if not self.isVisible():
            self._workspace.warned.emit(f"{title} is ready. Model > Train a model shows its scores.")

    def _use(self) -> None:
        if self._trained:
            self._segmenting.choose_model(self._trained)
            self._trained = None
            self.hide()

    def stop(self) -> None:
        self._reading.cancel.set()
        self._reader.stop()
