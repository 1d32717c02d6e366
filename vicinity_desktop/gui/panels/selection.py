"""The selected region: its class, state, area and name."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QVBoxLayout, QWidget

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.content import Picked
from vicinity_desktop.gui.panels.classes import NO_CLASS
from vicinity_desktop.gui.theme import area_text, label
from vicinity_desktop.gui.workspace import Workspace


class SelectionPanel(QWidget):
    def __init__(self, workspace: Workspace, done: Callable[[], None]) -> None:
        """`done` takes the keys back once a name is entered."""
        super().__init__()
        self._workspace = workspace
        self._named: Picked | None = None
        self.title, self.facts = label(style="heading"), label()
        self.name = QLineEdit(placeholderText="Name")
        self.name.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        layout = QVBoxLayout(self)
        for widget in (self.title, self.facts, self.name):
            layout.addWidget(widget)
        self.name.editingFinished.connect(self.store_name)
        self.name.returnPressed.connect(done)
        workspace.changed.connect(self._refresh)
        workspace.resolution_changed.connect(self._refresh)

    def _refresh(self) -> None:
        selection = self._workspace.selection
        only = selection[0] if len(selection) == 1 else None
        area = area_text(sum(picked.area_px2 for picked in selection), self._workspace.mpp)
        if only:
            self.title.setText(f"{only.identity.class_name or NO_CLASS}, {only.identity.state}")
            self.facts.setText(area if only.pieces else "Points or a line")
        else:
            self.title.setText(f"{len(selection)} regions" if selection else "Nothing selected")
            self.facts.setText(area if selection else "Press M and click a region.")
        if not (only and self._named and self.name.isModified() and self._named.seed == only.seed):
            self.store_name()
            self.name.setText(only.identity.name or "" if only else "")
        self._named = only
        self.name.setEnabled(only is not None)

    def start_naming(self) -> None:
        self.name.setFocus()
        self.name.selectAll()

    def store_name(self) -> None:
        if (picked := self._named) and self.name.isModified():
            text = self.name.text()
            self.name.setModified(False)
            self._workspace.edit("Name", lambda draft, _: edits.rename(draft, picked, text))
