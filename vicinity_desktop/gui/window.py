"""The main window, which only wires its parts together."""

from collections.abc import Callable
from pathlib import Path

import shapely
from PySide6.QtCore import QByteArray, QEvent, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QSplitter, QStackedWidget, QTabWidget, QVBoxLayout, QWidget

from vicinity_desktop.gui import dialogs, theme
from vicinity_desktop.gui.attention import Attention
from vicinity_desktop.gui.cohort import Cohort
from vicinity_desktop.gui.commands import Commands
from vicinity_desktop.gui.editing import Editing
from vicinity_desktop.gui.exchange import Exchange
from vicinity_desktop.gui.opening import Opening, ask_mpp
from vicinity_desktop.gui.panels.classes import ClassPanel
from vicinity_desktop.gui.panels.inspector import Inspector
from vicinity_desktop.gui.panels.selection import SelectionPanel
from vicinity_desktop.gui.panels.status import Banner, StatusBar
from vicinity_desktop.gui.panels.teach import TeachPanel
from vicinity_desktop.gui.panels.welcome import Welcome
from vicinity_desktop.gui.review import Review
from vicinity_desktop.gui.segmenting import MakeSegmenter, Segmenting
from vicinity_desktop.gui.tasks import Task
from vicinity_desktop.gui.teaching import Teaching
from vicinity_desktop.gui.training.dialog import TrainingDialog
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.layers import Layers
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.inference.process import ProcessSegmenter


def _column(*widgets: QWidget, stretched: int) -> QWidget:
    holder = QWidget()
    layout = QVBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(0)
    for number, widget in enumerate(widgets):
        layout.addWidget(widget, stretch=int(number == stretched))
    return holder


class Window(QMainWindow):
    def __init__(self, *, device: str | None = None, make_segmenter: MakeSegmenter = ProcessSegmenter) -> None:
        super().__init__()
        workspace = self.workspace = Workspace(self)
        canvas = self.canvas = Canvas(workspace)
        self.segmenting = Segmenting(workspace, lambda: canvas.camera.box, make_segmenter, device)
        self.attention = Attention(workspace, self.segmenting)
        self.layers = Layers(canvas)
        self.teaching = Teaching(self, workspace, self.segmenting, self._ensure_mpp)
        self.review = Review(canvas, self.attention, self.segmenting)
        self.exchange = Exchange(self, workspace, self.segmenting, self._ensure_mpp)
        self.editing = Editing(self, canvas, self.teaching, self._ensure_mpp)
        self.opening = Opening(self, workspace, self.segmenting, self.exchange)
        self.cohort = Cohort(self, workspace, self.segmenting, self.opening)
        self.training = Task(workspace)
        self.training_dialog: TrainingDialog | None = None
        self.teach_panel = TeachPanel()
        self.class_panel = ClassPanel(workspace, self.exchange)
        self.selection_panel = SelectionPanel(workspace, canvas.setFocus)
        self.inspector = Inspector(workspace, self.attention, self.segmenting, canvas.centre_on)
        self.banner = Banner(workspace, self.exchange.export_annotations)
        self.status = StatusBar(canvas, self.segmenting, [self.training, self.cohort.task])
        self._lay_out()
        self.commands = Commands(self)
        self.teach_panel.fill(self.commands.actions)
        self.teaching.changed.connect(lambda: self.teach_panel.show_course(self.segmenting.course))
        workspace.changed.connect(lambda: self.teach_panel.show_keys(workspace.classes))
        self.class_panel.measured.connect(self.teach_panel.show_reviewed)
        self.attention.maps_changed.connect(self.layers.refresh)
        self.cohort.changed.connect(self.layers.refresh)
        self.segmenting.progressed.connect(lambda now: None if now else self.layers.refresh())
        workspace.may_leave = self._may_leave
        workspace.opened.connect(self._on_opened)
        workspace.failed.connect(self._on_failure)
        self.attention.pin_changed.connect(self._on_pin)

    def _lay_out(self) -> None:
        opening, preferences = self.opening, self.workspace.preferences
        self._tabs = QTabWidget(documentMode=True)
        self._tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._tabs.addTab(self.class_panel, "Classes")
        self._tabs.addTab(self.inspector, "Attention")
        self._tabs.addTab(self.teach_panel, "Teach")
        self._right = _column(self._tabs, self.selection_panel, stretched=0)
        self._right.setMinimumWidth(296)
        self._bench = QSplitter(childrenCollapsible=False)
        for widget in (opening.slide_list, self.canvas, self._right):
            self._bench.addWidget(widget)
        self._bench.setStretchFactor(1, 1)
        self._bench.setSizes([210, 800, 300])
        self.welcome = Welcome(
            preferences.recent("slides"),
            browse=opening.browse_slides,
            sample=opening.open_sample,
            reopen=opening.open_slide,
        )
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self._bench)
        self.setCentralWidget(_column(self.banner, self._pages, stretched=1))
        self.setStatusBar(self.status)
        self.setStyleSheet(theme.STYLE)
        self.setWindowTitle("Vicinity")
        self.setAcceptDrops(True)
        self.resize(self.screen().availableSize() * 0.92)
        self.restoreGeometry(QByteArray.fromHex(preferences.get("geometry", "").encode()))

    def _on_opened(self) -> None:
        if session := self.workspace.session:
            self.setWindowTitle(f"{session.slide.path.name} – Vicinity".replace("[*]", "[*][*]"))
            self._pages.setCurrentWidget(self._bench)
            self.canvas.setFocus()

    def _on_pin(self) -> None:
        if self.attention.pinned or self._tabs.currentWidget() is self.inspector:
            self._tabs.setCurrentWidget(self.inspector if self.attention.pinned else self.class_panel)

    def _on_failure(self, error: Exception) -> None:
        self.status.clearMessage()
        dialogs.show_error(self, error)

    def _ensure_mpp(self) -> bool:
        return self.workspace.mpp is not None or ask_mpp(self, self.workspace)

    def segment(self, area: Callable[[], shapely.Geometry] | None = None) -> None:
        if self._ensure_mpp():
            self.segmenting.start(area)

    def train(self) -> None:
        self.training_dialog = self.training_dialog or TrainingDialog(
            self, self.workspace, self.segmenting, self.opening, self.training
        )
        self.training_dialog.present()

    def show_panels(self, shown: bool) -> None:
        self.opening.slide_list.setVisible(shown)
        self._right.setVisible(shown)

    def _may_leave(self) -> bool:
        self.selection_panel.store_name()
        if not self.workspace.session or not (error := self.workspace.session.flush()):
            return True
        answer = dialogs.choose(self, f"Your latest changes are not saved.\n\n{error}", "Export…", "Discard them")
        if answer == "Export…":
            self.exchange.export_annotations()
        return answer == "Discard them"

    def closeEvent(self, event: QCloseEvent) -> None:
        busy, question = (
            self.training.running or self.cohort.task.running,
            "Work is still running. It can be resumed later.",
        )
        if (busy and not dialogs.choose(self, question, "Stop it and quit")) or not self._may_leave():
            event.ignore()
            return
        self.workspace.preferences.set("geometry", bytes(self.saveGeometry().data()).hex())
        self.hide()
        self.opening.slide_list.stop()
        if self.training_dialog:
            self.training_dialog.stop()
            self.training_dialog.hide()
        for part in (self.training, self.cohort, self.teaching, self.segmenting):
            part.close()
        self.workspace.close()
        self.exchange.close()

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ApplicationPaletteChange and hasattr(self, "commands"):
            self.setStyleSheet(theme.STYLE)  # a style sheet keeps the colours that it was set with
            self.commands.paint_icons()
        return super().event(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.opening.open([Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])
