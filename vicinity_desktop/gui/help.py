"""What the Help menu shows."""

from collections.abc import Mapping
from importlib.metadata import version

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QWidget

from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.theme import label, table_of

_OTHER_KEYS = {
    "Choose a class, and give it to the selection": "1 to 9, 0 for none",
    "Hide all overlays": "hold H",
    "Pan with any tool": "hold Space, or the arrow keys",
    "Erase with a drawing tool": "hold Alt",
}


def show_keys(parent: QWidget, actions: Mapping[str, QAction]) -> None:
    keys = {
        title.rstrip("…"): action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
        for title, action in actions.items()
        if action.shortcuts() and not title.startswith(("Class ", "Save"))
    }
    table = table_of([("To", "Press"), *(_OTHER_KEYS | keys).items()])
    table.setMinimumSize(620, 520)
    dialogs.ask(parent, "Keys", [table])


def show_about(parent: QWidget) -> None:
    dialogs.ask(
        parent, "About", [label(f"Vicinity {version('vicinity-desktop')}. MIT licence. For research use only.")]
    )
