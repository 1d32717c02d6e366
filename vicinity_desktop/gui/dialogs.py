"""Questions and messages. All of them show users' text as plain text."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QApplication,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFileDialog,
    QLineEdit,
    QMessageBox,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from vicinity_desktop.errors import VicinityError
from vicinity_desktop.faults import fault_report, log_fault
from vicinity_desktop.gui.theme import label


def _message(parent: QWidget, kind: QMessageBox.Icon, text: str) -> QMessageBox:
    box = QMessageBox(kind, "Vicinity", "", parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    return box


def show_error(parent: QWidget, error: BaseException) -> None:
    """Returns at once. While one error is on screen, the same one is not shown again."""
    known = isinstance(error, VicinityError)
    text = str(error) if known else "Something unexpected went wrong. Your stored annotations are not affected."
    if any(box.isVisible() and box.text() == text for box in parent.findChildren(QMessageBox)):
        return
    box = _message(parent, QMessageBox.Icon.Warning, text)
    box.setStandardButtons(QMessageBox.StandardButton.Ok)
    if not known:
        report, log = fault_report(error), log_fault(error)
        box.setDetailedText(report)
        box.setInformativeText(f"The log is in {log}." if log else "")
        copy = box.addButton("Copy the log", QMessageBox.ButtonRole.ActionRole)
        copy.clicked.connect(lambda: QApplication.clipboard().setText(report))
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()


def choose(parent: QWidget, question: str, *answers: str) -> str | None:
    """One of the answers, or None for Cancel."""
    box = _message(parent, QMessageBox.Icon.Question, question)
    for answer in answers:
        box.addButton(answer, QMessageBox.ButtonRole.AcceptRole)
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.exec()
    box.deleteLater()
    return next((answer for answer in answers if answer == box.clickedButton().text()), None)


def _dialog(parent: QWidget, title: str, widgets: Sequence[QWidget], confirm: str) -> QDialog:
    dialog = QDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setMinimumWidth(400)
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
    buttons.addButton(confirm, QDialogButtonBox.ButtonRole.AcceptRole).setDefault(True)
    buttons.accepted.connect(dialog.accept)
    buttons.rejected.connect(dialog.reject)
    layout = QVBoxLayout(dialog)
    for widget in (*widgets, buttons):
        layout.addWidget(widget)
    return dialog


def offer(parent: QWidget, title: str, widgets: Sequence[QWidget], confirm: str, then: Callable[[], object]) -> None:
    """As `ask`, for news that arrives while the user is working: it returns at once, and blocks nothing."""
    dialog = _dialog(parent, title, widgets, confirm)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.accepted.connect(then)
    dialog.show()


def notes_box(notes: Sequence[str]) -> QPlainTextEdit:
    box = QPlainTextEdit(readOnly=True)
    box.setPlainText("\n".join(notes))
    box.setMaximumHeight(76)
    return box


def ask(parent: QWidget, title: str, widgets: Sequence[QWidget], confirm: str = "OK") -> bool:
    """Show widgets above a confirming button and Cancel. They can be read until control returns to Qt."""
    dialog = _dialog(parent, title, widgets, confirm)
    accepted = bool(dialog.exec())
    dialog.deleteLater()
    return accepted


def ask_text(parent: QWidget, title: str, text: str = "") -> str | None:
    field = QLineEdit(text)
    field.selectAll()
    return field.text() if ask(parent, title, [field]) else None


def ask_number(
    parent: QWidget,
    title: str,
    question: str,
    value: float | None,
    *,
    unit: str,
    limits: tuple[float, float],
    decimals: int = 0,
) -> float | None:
    """With no `value` the field starts blank, so that nothing can be confirmed by habit."""
    field = QDoubleSpinBox(decimals=decimals, suffix=f" {unit}")
    blank = limits[0] - 10**-decimals
    field.setRange(limits[0] if value is not None else blank, limits[1])
    field.setSpecialValueText("" if value is not None else " ")
    field.setValue(blank if value is None else value)
    field.selectAll()
    return field.value() if ask(parent, title, [label(question), field]) and field.value() >= limits[0] else None


def ask_files(parent: QWidget, title: str, folder: Path, kind: str, suffixes: Sequence[str]) -> list[Path]:
    patterns = " ".join(f"*{suffix}" for suffix in suffixes)
    names, _ = QFileDialog.getOpenFileNames(parent, title, str(folder), f"{kind} ({patterns});;All files (*)")
    return [Path(name) for name in names]


def ask_target(parent: QWidget, title: str, suggestion: Path) -> Path | None:
    """A file to write, with the suggestion's extension. The user has agreed to replace it if it exists."""
    suffix = suggestion.suffix
    name, _ = QFileDialog.getSaveFileName(parent, title, str(suggestion), f"{suffix[1:].upper()} (*{suffix})")
    if not name or name.lower().endswith(suffix):
        return Path(name) if name else None
    path = Path(name + suffix)
    return path if not path.exists() or choose(parent, f"{path.name} exists. Replace it?", "Replace") else None
