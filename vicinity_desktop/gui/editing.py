"""The commands that act on the selection or on the view."""

from collections.abc import Callable
from typing import Protocol

from PySide6.QtWidgets import QWidget

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.annotations.draft import Draft
from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.session import Selection
from vicinity_desktop.gui.teaching import Teaching
from vicinity_desktop.gui.view.canvas import Canvas


class _CleanUp(Protocol):
    def __call__(self, draft: Draft, picked: Selection, *, largest_px2: float) -> int: ...


class Editing:
    def __init__(self, parent: QWidget, canvas: Canvas, teaching: Teaching, ensure_mpp: Callable[[], bool]) -> None:
        self._teaching = teaching
        self._parent, self._canvas, self._workspace, self._ensure_mpp = parent, canvas, canvas.workspace, ensure_mpp

    def undo(self) -> None:
        if (session := self._workspace.session) and not self._canvas.tool.step_back():
            lesson_after = self._teaching.lesson_after

            def undo_edit(_: Selection) -> bool:
                if is_edit := session.document.last_step is not lesson_after:
                    session.document.undo()
                return is_edit

            session.run(undo_edit, lambda was_edit: None if was_edit else self._teaching.undo())

    def redo(self) -> None:
        if session := self._workspace.session:
            session.run(lambda _: session.document.redo())

    def escape(self) -> None:
        if (session := self._workspace.session) and not self._canvas.tool.cancel():
            session.select(lambda *_: ())
        self._canvas.setFocus()
        self._canvas.redraw()

    def delete(self) -> None:
        if not self._canvas.tool.step_back():
            self._workspace.edit("Delete", edits.delete)
        self._canvas.redraw()

    def accept(self) -> None:
        self._workspace.edit("Accept", edits.accept)

    def accept_view(self) -> None:
        box, hidden = self._canvas.camera.box, self._workspace.look.hidden
        if self._canvas.show_outlines:
            self._workspace.edit(
                "Accept all in view",
                lambda draft, _: edits.accept_within(draft, box, hidden=hidden),
                lambda count: self._workspace.told.emit(f"Accepted {count} regions."),
            )

    def merge(self) -> None:
        self._workspace.edit("Merge", edits.merge)

    def restore_erased(self) -> None:
        box = self._canvas.camera.box
        self._workspace.edit("Restore proposals", lambda draft, _: edits.restore_erased(draft, box))

    def set_class(self, tissue: TissueClass | None) -> None:
        self._workspace.activate(tissue.name if tissue else None)
        self._workspace.edit("Change class", lambda draft, selection: edits.reclassify(draft, selection, tissue))

    def press_number(self, number: int) -> None:
        """0 is no class."""
        if number > len(classes := self._workspace.classes):
            return
        tissue = classes[number - 1] if number else None
        if self._canvas.tool.paints_class:
            self._workspace.activate(tissue.name if tissue else None)
        else:
            self.set_class(tissue)

    def clean_up(self, title: str, operation: _CleanUp, done: str) -> None:
        if not self._ensure_mpp() or not (mpp := self._workspace.mpp):
            return
        preferences, scope = (
            self._workspace.preferences,
            "the selection" if self._workspace.selection else "all proposals",
        )
        question = f"{title} in {scope}, up to this size:"
        if size := dialogs.ask_number(
            self._parent, title, question, preferences.get(title, 2000), unit="µm²", limits=(1, 1e9)
        ):
            preferences.set(title, size)
            self._workspace.edit(
                title,
                lambda draft, selection: operation(draft, selection, largest_px2=size / mpp**2),
                lambda count: self._workspace.told.emit(done.format(count)),
            )
