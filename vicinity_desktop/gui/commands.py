"""Every command of the window once, with its keys, in the menus and on the toolbar."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QToolButton

from vicinity_desktop.annotations import cleanup
from vicinity_desktop.annotations.regions import State
from vicinity_desktop.annotations.shapes import union
from vicinity_desktop.gui.cohort_menu import CohortMenu
from vicinity_desktop.gui.help import show_about, show_keys
from vicinity_desktop.gui.library import model_title
from vicinity_desktop.gui.model_menu import ModelMenu
from vicinity_desktop.gui.opening import ask_mpp
from vicinity_desktop.gui.panels.classes import NO_CLASS
from vicinity_desktop.gui.theme import icon, menu_text, swatch, tip
from vicinity_desktop.gui.toolbar import Toolbar
from vicinity_desktop.gui.tools import painting, shapes
from vicinity_desktop.gui.tools.attention import AttentionProbe
from vicinity_desktop.gui.tools.select import Select
from vicinity_desktop.gui.tools.vertices import VertexEditor
from vicinity_desktop.gui.view.layers import SlideWide
from vicinity_desktop.gui.view.miniatures import ellipse_layer
from vicinity_desktop.gui.view.tool import Tool

if TYPE_CHECKING:
    from vicinity_desktop.gui.window import Window


class Commands:
    def __init__(self, window: Window) -> None:
        self._window, self._workspace = window, window.workspace
        self.actions: dict[str, QAction] = {}
        """By their first title."""
        self._icons: dict[QAction | QToolButton, str] = {}
        self._layers: dict[str, SlideWide] = {}
        self._need_slide: list[QAction] = []
        self._tool_group = QActionGroup(window)
        self._class_menu = QMenu("Set class", window)
        self._class_menu.aboutToShow.connect(self._fill_classes)
        self._recent_menu = QMenu("Open recent", window)
        self._recent_menu.aboutToShow.connect(self._fill_recent)
        model_menu = ModelMenu(window, self._workspace.preferences, window.segmenting, window.opening, window.train)
        bar = window.menuBar()
        self._file_commands(bar.addMenu("&File"))
        self._edit_commands(bar.addMenu("&Edit"))
        self._view_commands(bar.addMenu("&View"))
        self._tool_commands(bar.addMenu("&Tools"))
        segment_menu = bar.addMenu("&Segment")
        self._segment_commands(segment_menu)
        self._teach_commands(bar.addMenu("Te&ach"))
        bar.addMenu(model_menu)
        bar.addMenu(
            CohortMenu(
                window, window.cohort, self.actions["Segment all slides"], self.actions["Each tile's importance"]
            )
        )
        self._help_commands(bar.addMenu("&Help"))
        self._toolbar = Toolbar(self.actions, segment_menu, model_menu)
        self._icons[self._toolbar.model] = "cube-outline"
        window.addToolBar(self._toolbar)
        self.paint_icons()
        self._take_select()
        window.canvas.menu_wanted.connect(self._open_context_menu)
        workspace, segmenting = self._workspace, window.segmenting
        for signal in (
            workspace.changed,
            workspace.look_changed,
            segmenting.progressed,
            window.teaching.changed,
            window.layers.switched,
            window.cohort.task.progressed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def _add(
        self,
        menu: QMenu | None,
        title: str,
        act: Callable[[], object],
        keys: str = "",
        icon: str = "",
        *,
        anytime: bool = False,
    ) -> QAction:
        action = self.actions[title] = QAction(title, self._window)
        action.setShortcuts([QKeySequence(key) for key in keys.split()])
        action.setToolTip(
            f"{title} ({action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)})" if keys else title
        )
        action.triggered.connect(lambda: act())
        (menu or self._window).addAction(action)
        if icon:
            self._icons[action] = icon
            action.setIconVisibleInMenu(False)
        if not anytime:
            self._need_slide.append(action)
        return action

    def _toggle(
        self, menu: QMenu, title: str, switch: Callable[[bool], object], keys: str, icon: str = "", *, on: bool = False
    ) -> None:
        action = self._add(menu, title, lambda: switch(action.isChecked()), keys, icon)
        action.setCheckable(True)
        action.setChecked(on)

    def _layer(self, menu: QMenu, title: str, layer: SlideWide, keys: str, icon: str = "") -> None:
        self._layers[title] = layer
        self._toggle(menu, title, partial(self._window.layers.switch, layer), keys, icon)

    def _tool(self, menu: QMenu, title: str, tool: Tool, keys: str, icon: str = "") -> None:
        def take(_: bool) -> None:
            self._window.canvas.set_tool(tool)
            self._window.canvas.setFocus()
            self._workspace.told.emit(tool.hint if self._workspace.session else "")

        self._toggle(menu, title, take, keys, icon)
        action = self._tool_group.addAction(self.actions[title])
        action.setToolTip(f"{action.toolTip()}\n{tool.hint}")

    def _take_select(self) -> None:
        self.actions["Select"].trigger()

    def _file_commands(self, menu: QMenu) -> None:
        window, opening, exchange = self._window, self._window.opening, self._window.exchange
        self._add(menu, "Open…", opening.browse_slides, "Ctrl+O", "folder-open-outline", anytime=True)
        self._add(menu, "Open a folder…", opening.browse_folder, "Ctrl+Shift+O", anytime=True)
        menu.addMenu(self._recent_menu)
        self._add(menu, "Open the synthetic sample", opening.open_sample, anytime=True)
        self._add(menu, "Next slide", partial(opening.step, 1), "PgDown")
        self._add(menu, "Previous slide", partial(opening.step, -1), "PgUp")
        self._add(menu, "Resolution…", lambda: ask_mpp(window, self._workspace))
        menu.addSeparator()
        self._add(menu, "Import annotations…", exchange.browse_annotations, "Ctrl+I")
        self._add(menu, "Export to QuPath…", exchange.export_annotations, "Ctrl+E", "export")
        self._add(menu, "Export the areas as CSV…", exchange.export_areas)
        self._add(menu, "Save the view as a picture…", lambda: exchange.save_picture(window.canvas.picture()), "Ctrl+P")
        self._add(None, "Save", lambda: self._workspace.told.emit("Each edit is saved as you make it."), "Ctrl+S")
        menu.addSeparator()
        self._add(menu, "Quit", window.close, "Ctrl+Q", anytime=True)

    def _edit_commands(self, menu: QMenu) -> None:
        editing = self._window.editing
        self._add(menu, "Undo", editing.undo, "Ctrl+Z", "undo")
        self._add(menu, "Redo", editing.redo, "Ctrl+Shift+Z Ctrl+Y", "redo")
        menu.addSeparator()
        self._add(menu, "Accept", editing.accept, "Y", "check")
        self._add(menu, "Accept all in view", editing.accept_view, "Shift+Y", "check-all")
        menu.addMenu(self._class_menu)
        self._add(menu, "Name", self._name_or_finish, "Return Enter")
        self._add(menu, "Merge", editing.merge, "Ctrl+M")
        self._add(menu, "Delete", editing.delete, "Del Backspace")
        self._add(menu, "Deselect", editing.escape, "Esc Ctrl+Alt+R")
        menu.addSeparator()
        self._add(menu, "Fill holes…", partial(editing.clean_up, "Fill holes", cleanup.fill_holes, "Filled {} holes."))
        self._add(
            menu,
            "Remove specks…",
            partial(editing.clean_up, "Remove specks", cleanup.remove_specks, "Removed {} specks."),
        )
        self._add(menu, "Restore erased proposals in view", editing.restore_erased)
        for number in range(10):
            self._add(None, f"Class {number}", partial(editing.press_number, number), str(number))

    def _name_or_finish(self) -> None:
        canvas, panel = self._window.canvas, self._window.selection_panel
        if panel.name.hasFocus():
            canvas.setFocus()
        elif not canvas.tool.confirm() and self._workspace.session:
            self._workspace.session.run(lambda _: None, lambda _: panel.start_naming())

    def _view_commands(self, menu: QMenu) -> None:
        canvas = self._window.canvas
        self._add(menu, "Zoom in", partial(canvas.zoom, 2**0.5), "+ =")
        self._add(menu, "Zoom out", partial(canvas.zoom, 2**-0.5), "-")
        self._add(menu, "Fit the slide", canvas.fit, "Home")
        menu.addSeparator()
        self._toggle(menu, "Show regions", canvas.set_outlines_shown, "A", on=True)
        self._toggle(menu, "Fill regions", lambda on: self._workspace.restyle(fill=on), "Shift+F")
        menu.addSeparator()
        self._layer(
            menu,
            "Attention ellipses",
            ellipse_layer(self._window.attention, self._workspace),
            "Shift+I",
            "ellipse-outline",
        )
        self._layer(menu, "Where the model is unsure", self._window.review.layer, "U")
        self._layer(menu, "Each tile's importance", self._window.cohort.layer, "Shift+U")
        menu.addSeparator()
        self._toggle(menu, "Side panels", self._window.show_panels, "Shift+A", on=True)

    def _tool_commands(self, menu: QMenu) -> None:
        canvas, done = self._window.canvas, self._take_select
        self._tool(menu, "Attention", AttentionProbe(canvas, self._window.attention), "I", "eye-outline")
        self._tool(menu, "Select", Select(canvas), "M", "cursor-default-outline")
        self._tool(menu, "Brush", painting.Brush(canvas), "B", "brush")
        self._tool(menu, "Wand", painting.Wand(canvas), "W", "auto-fix")
        self._tool(menu, "Polygon", shapes.Polygon(canvas, done), "P", "vector-polygon")
        self._tool(menu, "Rectangle", shapes.Rectangle(canvas, done), "R", "vector-rectangle")
        self._tool(menu, "Edit vertices", VertexEditor(canvas), "E", "vector-polyline-edit")
        self._tool(menu, "Split", shapes.Split(canvas, done), "S", "content-cut")
        self._tool(menu, "Ruler", shapes.Ruler(canvas), "L", "ruler")
        menu.addSeparator()
        self._add(menu, "Larger brush", lambda: canvas.tool.resize(1.25), "]")
        self._add(menu, "Smaller brush", lambda: canvas.tool.resize(0.8), "[")

    def _segment_commands(self, menu: QMenu) -> None:
        window = self._window

        def selected() -> None:
            selection = self._workspace.selection
            window.segment(lambda: union(picked.shape for picked in selection))

        self._add(menu, "Segment the whole slide", window.segment, "Ctrl+Return")
        area = shapes.AreaToSegment(window.canvas, self._take_select, lambda shape: window.segment(lambda: shape))
        self._tool(menu, "Segment a rectangle", area, "Shift+R")
        self._add(menu, "Segment the selected region", selected)
        self._add(menu, "Segment all slides", window.cohort.segment_all)
        self._add(menu, "Cancel the run", window.segmenting.cancel, "Ctrl+.")

    def _teach_commands(self, menu: QMenu) -> None:
        teaching = self._window.teaching

        def review() -> None:
            self._take_select()  # with a brush in hand, a number would not change the class
            self._window.review.next_area()

        self._add(menu, "Teach", teaching.teach, "T", "school-outline")
        self._toggle(menu, "Teach after every edit", teaching.set_live, "Shift+T")
        self._toggle(menu, "Keep only the classes I drew", teaching.set_only_drawn, "")
        self._add(menu, "Undo the last lesson", teaching.undo)
        self._add(menu, "Forget all lessons…", teaching.forget)
        self._add(menu, "Save as a model…", teaching.save)
        menu.addSeparator()
        self._add(menu, "Next area to review", review, "N", "debug-step-over")
        menu.addAction(self.actions["Where the model is unsure"])

    def _help_commands(self, menu: QMenu) -> None:
        self._add(menu, "Keys", partial(show_keys, self._window, self.actions), "F1", anytime=True)
        self._add(menu, "About Vicinity", partial(show_about, self._window), anytime=True)

    def paint_icons(self) -> None:
        """In the colours of the present scheme."""
        for target, name in self._icons.items():
            target.setIcon(icon(name))

    def _refresh(self) -> None:
        session, segmenting, actions = self._workspace.session, self._window.segmenting, self.actions
        teaching = self._window.teaching
        areas = sum(bool(picked.pieces) for picked in self._workspace.selection)
        # The keys for edits stay live: they queue behind a click whose result is not on screen yet.
        usable = {
            "Segment the whole slide": not segmenting.running,
            "Segment a rectangle": not segmenting.running,
            "Segment the selected region": areas and not segmenting.running,
            "Cancel the run": segmenting.running,
            "Segment all slides": not self._window.cohort.task.running,
            "Undo the last lesson": teaching.can_undo,
            "Forget all lessons…": segmenting.course.lessons,
            "Save as a model…": segmenting.course.lessons,
        }
        unusable = [actions[title] for title, is_usable in usable.items() if not is_usable]
        for action in self._need_slide:
            action.setEnabled(session is not None and action not in unusable)
        self._class_menu.setEnabled(session is not None)
        self._toolbar.segment.setEnabled(session is not None and not segmenting.running)
        unsaved = bool(segmenting.segmenter and segmenting.segmenter.model != segmenting.opened)
        self._toolbar.model.setText(menu_text(model_title(segmenting.model_name) + ", taught" * unsaved))
        checked = {title: layer is self._window.layers.shown for title, layer in self._layers.items()}
        checked |= {"Fill regions": self._workspace.look.fill, "Keep only the classes I drew": teaching.only_drawn}
        for title, is_checked in checked.items():
            actions[title].setChecked(is_checked)
        undone = session and ("Teach" if session.now.last_step is teaching.lesson_after else session.now.undo_label)
        for title, what in (("Undo", undone), ("Redo", session and session.now.redo_label)):
            actions[title].setText(f"{title} {what.lower()}" if what else title)

    def _fill_classes(self) -> None:
        self._class_menu.clear()
        for tissue in self._workspace.classes:
            self._class_menu.addAction(
                swatch(tissue.color), menu_text(tissue.name), partial(self._window.editing.set_class, tissue)
            )
        self._class_menu.addAction(NO_CLASS, partial(self._window.editing.set_class, None))

    def _fill_recent(self) -> None:
        self._recent_menu.clear()
        self._recent_menu.setToolTipsVisible(True)
        for path in self._workspace.preferences.recent("slides"):
            action = self._recent_menu.addAction(menu_text(path.name), partial(self._window.opening.open_slide, path))
            action.setToolTip(tip(str(path)))

    def _open_context_menu(self, position: QPoint) -> None:
        def show(_: None) -> None:
            selection, menu = self._workspace.selection, QMenu(self._window)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            titles = ["Accept all in view", "Restore erased proposals in view", "Fit the slide"]
            if selection:
                menu.addMenu(self._class_menu)
                titles = ["Name", "Delete", "Fill holes…", "Remove specks…", "Segment the selected region"]
                titles[:0] = ["Accept"] * any(picked.identity.state is State.PROPOSED for picked in selection)
                titles[1:1] = ["Merge"] * (len(selection) > 1)
            menu.addActions([self.actions[title] for title in titles])
            menu.popup(position)

        if self._workspace.session:
            self._workspace.session.run(lambda _: None, show)  # once the click has selected
