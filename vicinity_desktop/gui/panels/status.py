"""The status bar, and the banner above the slide."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Qt, SignalInstance
from PySide6.QtWidgets import QFrame, QHBoxLayout, QLabel, QProgressBar, QStatusBar, QToolButton, QWidget

from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.tasks import Task
from vicinity_desktop.gui.theme import button, label
from vicinity_desktop.gui.view.camera import Point, scale_for
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.progress import Progress

MAGNIFICATIONS = (2, 4, 10, 20, 40)
DEVICE_NAMES = {"auto": "Best device", "cpu": "CPU", "cuda": "CUDA GPU"}
_SECONDS_BEFORE_ESTIMATE = 3


class ProgressRow(QWidget):
    """Shown only while its work runs."""

    def __init__(self, progressed: SignalInstance, cancel: Callable[[], object]) -> None:
        super().__init__()
        self._stage_began: tuple[Progress, float] | None = None
        self.stage, self.bar, self.cancel = (
            QLabel(textFormat=Qt.TextFormat.PlainText),
            QProgressBar(textVisible=False),
            button("Cancel", cancel),
        )
        self.bar.setFixedSize(100, 14)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addStretch()
        for widget in (self.stage, self.bar, self.cancel):
            layout.addWidget(widget)
        progressed.connect(self._show)
        self.hide()

    def _show(self, now: Progress | None) -> None:
        self.setVisible(now is not None)
        if (
            now is None
            or not self._stage_began
            or self._stage_began[0].stage != now.stage
            or now.done < self._stage_began[0].done
        ):
            self._stage_began = (now, time.monotonic()) if now else None
        if now and self._stage_began:
            self.bar.setRange(0, 1000 if now.total else 0)
            self.bar.setValue(round(1000 * now.done / (now.total or 1)))
            first, began = self._stage_began
            self.stage.setText(now.stage + time_left(first, now, time.monotonic() - began))


class StatusBar(QStatusBar):
    def __init__(self, canvas: Canvas, segmenting: Segmenting, tasks: Sequence[Task]) -> None:
        super().__init__()
        self._canvas, self._segmenting, self._workspace = canvas, segmenting, canvas.workspace
        self.device, self.position, self.magnification = (QLabel(textFormat=Qt.TextFormat.PlainText) for _ in range(3))
        # Fixed sizes spare the window a new layout at every move of the mouse.
        for readout, width in ((self.position, 150), (self.magnification, 52)):
            readout.setFixedSize(width, 22)
            readout.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.run = ProgressRow(segmenting.progressed, segmenting.cancel)
        others = [ProgressRow(task.progressed, task.cancel) for task in tasks]
        for widget in (*others, self.run, self.device, self.position, self.magnification):
            self.addPermanentWidget(widget)
        self.zooms = {f"{power}×": QToolButton() for power in MAGNIFICATIONS} | {"Fit": QToolButton()}
        zooming = [*(partial(canvas.magnify, power) for power in MAGNIFICATIONS), canvas.fit]
        for (text, zoom), act in zip(self.zooms.items(), zooming, strict=True):
            zoom.setText(text)
            zoom.setAutoRaise(True)
            zoom.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            zoom.clicked.connect(lambda _=False, act=act: act())
            self.addPermanentWidget(zoom)
        canvas.moved.connect(self._show_magnification)
        canvas.pointed.connect(self._show_position)
        segmenting.progressed.connect(lambda _: self._show_device())
        segmenting.model_changed.connect(self._show_device)
        self._workspace.told.connect(lambda text: self.showMessage(text, 15000))
        self._show_device()
        self._show_magnification()

    def _show_magnification(self) -> None:
        session = self._workspace.session
        at_one = scale_for(1, session.slide) if session else None
        self.magnification.setText(f"{at_one / self._canvas.camera.scale:.3g}×" if at_one else "")
        for text, zoom in self.zooms.items():
            zoom.setEnabled(bool(session if text == "Fit" else at_one))

    def _show_position(self, point: Point | None) -> None:
        mpp = self._workspace.mpp
        self.position.setText(
            f"{point[0] * (mpp or 1):.0f}, {point[1] * (mpp or 1):.0f} {'µm' if mpp else 'px'}" if point else ""
        )

    def _show_device(self) -> None:
        segmenter, chosen = self._segmenting.segmenter, self._segmenting.device
        self.device.setText((segmenter and segmenter.network.device_label) or DEVICE_NAMES.get(chosen, chosen))


def time_left(first: Progress, now: Progress, seconds_between: float) -> str:
    if seconds_between < _SECONDS_BEFORE_ESTIMATE or now.done <= first.done:
        return ""
    seconds = (now.total - now.done) * seconds_between / (now.done - first.done)
    return f", {seconds / 60:.0f} min left" if seconds > 90 else f", {max(1, seconds):.0f} s left"


class Banner(QFrame):
    """A warning stays until it is dismissed. A failed save stays until it is cured."""

    def __init__(self, workspace: Workspace, export: Callable[[], object]) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._workspace, self._warnings = workspace, list[str]()
        self._had_slide = False
        self.text = label()
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.export, self._close = button("Export…", export), button("Dismiss", self._dismiss)
        layout = QHBoxLayout(self)
        layout.addWidget(self.text, stretch=1)
        layout.addWidget(self.export)
        layout.addWidget(self._close)
        workspace.warned.connect(self._warn)
        workspace.opened.connect(self._on_opened)
        workspace.changed.connect(self._refresh)
        self.hide()

    def _warn(self, text: str) -> None:
        self._warnings = [*(each for each in self._warnings if each != text), text][-2:]
        self._refresh()

    def _on_opened(self) -> None:
        if self._had_slide:  # what was said at launch concerns no slide
            self._dismiss()
        self._had_slide = True

    def _dismiss(self) -> None:
        self._warnings = []
        self._refresh()

    def _refresh(self) -> None:
        unsaved = self._workspace.session and self._workspace.session.now.save_error
        self.text.setText(
            f"Your latest changes are not saved. Export them to keep them. {unsaved}"
            if unsaved
            else "\n".join(self._warnings)
        )
        self.export.setVisible(bool(unsaved))
        self._close.setVisible(not unsaved)
        self.setVisible(bool(unsaved or self._warnings))
