"""The tab for teaching and reviewing. Its controls are the window's own commands."""

from collections.abc import Mapping, Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QAbstractButton, QCheckBox, QHBoxLayout, QProgressBar, QPushButton, QVBoxLayout, QWidget

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.gui.theme import label
from vicinity_desktop.learning.teaching.course import Course


def _control(action: QAction, text: str) -> QAbstractButton:
    control = QCheckBox(text) if action.isCheckable() else QPushButton(text)
    control.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    control.setToolTip(action.toolTip())
    control.clicked.connect(action.trigger)

    def follow() -> None:
        control.setEnabled(action.isEnabled())
        control.setChecked(action.isChecked())

    action.changed.connect(follow)
    follow()
    return control


class TeachPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.taught, self.reviewed = label(), QProgressBar(maximum=1000, format="%p% reviewed")
        self._keys = label(style="hint")
        self.show_reviewed(0)

    def fill(self, actions: Mapping[str, QAction]) -> None:
        layout = QVBoxLayout(self)
        layout.addWidget(label("Paint a few strokes where the model is wrong, in any class, then press Teach.", "hint"))
        rows = [
            {"Teach": "Teach (T)", "Undo the last lesson": "Undo"},
            {"Teach after every edit": "Teach after every edit"},
            {"Keep only the classes I drew": "Keep only the classes I drew"},
            self.taught,
            {"Save as a model…": "Save as a model…", "Forget all lessons…": "Forget…"},
            label("Review", "heading"),
            self.reviewed,
            {"Next area to review": "Next area (N)"},
            {"Where the model is unsure": "Show where the model is unsure (U)"},
            self._keys,
        ]
        for row in rows:
            if isinstance(row, QWidget):
                layout.addWidget(row)
            elif isinstance(row, dict):
                layout.addLayout(line := QHBoxLayout())
                for title, text in row.items():
                    line.addWidget(_control(actions[title], text))
        layout.addStretch()

    def show_course(self, course: Course) -> None:
        slides = f"{len(course.lessons)} slide{'s' * (len(course.lessons) > 1)}"
        names = ", ".join(each.name for each in course.drawn)
        self.taught.setText(f"Taught on {slides}: {names}." if course.lessons else "Nothing taught yet.")

    def show_keys(self, classes: Sequence[TissueClass]) -> None:
        numbers = ", ".join(f"{number}\xa0{tissue.name}" for number, tissue in enumerate(classes[:9], start=1))
        self._keys.setText(f"Y accepts the area. A number gives it another class: {numbers}.")

    def show_reviewed(self, share: float) -> None:
        self.reviewed.setValue(int(1000 * share))
