"""Works the real window by mouse and keys."""

from contextlib import contextmanager
from unittest.mock import patch

from PySide6.QtCore import QPoint, QPointF, Qt, QTimer
from PySide6.QtGui import QKeySequence, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog, QMessageBox

from tests.support import areas

LEFT = Qt.MouseButton.LeftButton
NONE, ALT, SHIFT = Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.AltModifier, Qt.KeyboardModifier.ShiftModifier


class Driver:
    def __init__(self, qtbot, window):
        self.window, self.canvas, self.workspace = window, window.canvas, window.workspace
        self._qtbot, self.errors = qtbot, []
        self.workspace.failed.connect(self.errors.append)
        window.resize(1366, 768)
        window.show()
        self.activate()

    def activate(self):
        self.window.activateWindow()
        self.until(self.window.isActiveWindow)

    def until(self, condition):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)

    def open(self, path):
        before = self.workspace.session
        self.window.opening.open([path])
        self.until(lambda: self.workspace.session is not before)
        return self.settle()

    def settle(self):
        self.until(lambda: not self.workspace.session.pending and self.canvas.is_complete)
        return self

    def segment(self):
        self.keys("Ctrl+Return")
        return self.idle()

    def idle(self):
        self.until(lambda: not self.workspace.session.pending and not self.window.segmenting.running)
        return self.settle()

    @property
    def areas(self):
        return areas(self.settle().workspace.session.now.content)

    @property
    def selected(self):
        return self.settle().workspace.selection

    def keys(self, *sequences):
        for sequence in sequences:
            QTest.keySequence(self.window.windowHandle(), QKeySequence(sequence))

    def on_screen(self, point):
        return self.canvas.camera.to_screen(point).toPoint()

    def move(self, point):
        QTest.mouseMove(self.canvas.viewport(), self.on_screen(point))

    def click(self, point, keys=NONE, button=LEFT):
        QTest.mouseClick(self.canvas.viewport(), button, keys, self.on_screen(point))

    def double_click(self, point):
        self.click(point)
        QTest.mouseDClick(self.canvas.viewport(), LEFT, NONE, self.on_screen(point))
        QTest.mouseRelease(self.canvas.viewport(), LEFT, NONE, self.on_screen(point))

    def drag(self, *points, keys=NONE):
        viewport, positions = self.canvas.viewport(), [self.on_screen(point) for point in points]
        QTest.mousePress(viewport, LEFT, keys, positions[0])
        for position in positions[1:]:
            QTest.mouseMove(viewport, position)
        QTest.mouseRelease(viewport, LEFT, keys, positions[-1])

    def wheel(self, point, notches):
        position, turn = QPointF(self.on_screen(point)), QPoint(0, 120 * notches)
        event = QWheelEvent(
            position, position, QPoint(), turn, Qt.MouseButton.NoButton, NONE, Qt.ScrollPhase.NoScrollPhase, False
        )
        QApplication.sendEvent(self.canvas.viewport(), event)

    def color_at(self, point):
        return self.canvas.viewport().grab().toImage().pixelColor(self.on_screen(point)).toTuple()[:3]

    @contextmanager
    def answering(self, answer=QDialog.accept, *, saving_to=None):
        """Hands the next dialog to `answer`, and waits until that has happened."""
        seen, timer = [], QTimer(interval=5)

        def look():
            if dialog := QApplication.activeModalWidget():
                timer.stop()
                seen.append(dialog)
                answer(dialog)

        timer.timeout.connect(look)
        timer.start()
        with self.saving_to(saving_to):
            yield
            self.until(lambda: seen)
        self.activate()

    def saving_to(self, path):
        return patch.object(QFileDialog, "getSaveFileName", return_value=(str(path), ""))

    def take_error(self):
        self.until(lambda: self.errors)
        self.errors.clear()
        box = self.window.findChild(QMessageBox)
        text = box.text()
        box.close()
        self.activate()
        return text


def typing(text):
    def answer(dialog):
        QTest.keyClicks(dialog.focusWidget(), text)
        QTest.keyClick(dialog.focusWidget(), Qt.Key.Key_Return)

    return answer


def pressing(text):
    return lambda box: next(button for button in box.buttons() if button.text().replace("&", "") == text).click()
