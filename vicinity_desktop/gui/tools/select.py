"""Selecting regions."""

from collections.abc import Sequence

from vicinity_desktop.annotations.content import Content, Picked
from vicinity_desktop.gui.session import Selection
from vicinity_desktop.gui.view.tool import Pointer, Tool

REACH = 7
"""How near, on screen, counts as on a point or a line."""


class Select(Tool):
    hint = "Click to select, Shift+click to select more. Drag to pan."

    def click(self, pointer: Pointer) -> None:
        self._pick(pointer, adding=pointer.alt or pointer.shift or pointer.control)

    def context_click(self, pointer: Pointer) -> None:
        self._pick(pointer, keep_if_selected=True)

    def _pick(self, pointer: Pointer, *, adding: bool = False, keep_if_selected: bool = False) -> None:
        hidden, reach_px = self.workspace.look.hidden, REACH * self.canvas.camera.scale

        def choose(content: Content, selection: Selection) -> Sequence[Picked | None]:
            picked = content.pick(*pointer.point, hidden=hidden, reach_px=reach_px)
            others = [each for each in selection if not picked or each.identity.id != picked.identity.id]
            if len(others) < len(selection) and (adding or keep_if_selected):
                return others if adding else selection
            return [*others, picked] if adding else [picked]

        if self.workspace.session and self.canvas.show_outlines:
            self.workspace.session.select(choose)
