"""The classes, with the area that each covers."""

from functools import partial

from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QCheckBox,
    QColorDialog,
    QHBoxLayout,
    QHeaderView,
    QMenu,
    QSlider,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.areas import ClassArea, class_areas
from vicinity_desktop.annotations.classes import UNCLASSIFIED_COLOR, TissueClass, class_sets, clean_class_name
from vicinity_desktop.annotations.draft import Draft
from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.exchange import Exchange
from vicinity_desktop.gui.jobs import Latest
from vicinity_desktop.gui.theme import button, label, menu_text, swatch, tip
from vicinity_desktop.gui.workspace import Workspace

NO_CLASS = "No class"
_NAME, _KEY, _AREA, _PERCENT = range(4)
_ROLE = Qt.ItemDataRole.UserRole


class ClassPanel(QWidget):
    measured = Signal(float)
    """The share of the outlined area that a person has reviewed."""

    def __init__(self, workspace: Workspace, exchange: Exchange) -> None:
        super().__init__()
        self._workspace = workspace
        self._listed: tuple[TissueClass, ...] | None = None
        self._measuring: Latest[list[ClassArea]] | None = None
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setHeaderLabels(["Class", "Key", "mm²", "%"])
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        header = self.table.header()
        header.setStretchLastSection(False)
        header.setMinimumSectionSize(20)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(_NAME, QHeaderView.ResizeMode.Stretch)
        self.table.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.table.customContextMenuRequested.connect(self._open_menu)
        self.table.itemClicked.connect(self._on_click)
        self.table.itemDoubleClicked.connect(
            lambda item: self._rename(name) if (name := item.data(_NAME, _ROLE)) else None
        )
        self._reviewed = label(style="hint")

        more = button("More", lambda: None)
        more.setMenu(menu := QMenu(more))
        menu.aboutToShow.connect(lambda: self._fill_menu(menu))
        self._fill = QCheckBox("Fill")
        self._fill.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._fill.clicked.connect(lambda on: workspace.restyle(fill=on))
        opacity = QSlider(Qt.Orientation.Horizontal)
        opacity.setRange(5, 100)
        opacity.setValue(round(100 * workspace.look.opacity))
        opacity.setToolTip("Opacity of the fill")
        opacity.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        opacity.valueChanged.connect(lambda percent: workspace.restyle(fill=True, opacity=percent / 100))
        layout = QVBoxLayout(self)
        layout.addWidget(self.table)
        layout.addWidget(self._reviewed)
        for row in ((button("Add…", self._add), more, button("CSV…", exchange.export_areas)), (self._fill, opacity)):
            layout.addLayout(line := QHBoxLayout())
            for widget in row:
                line.addWidget(widget)

        workspace.opened.connect(self._on_opened)
        workspace.changed.connect(self._refresh)
        workspace.resolution_changed.connect(self._refresh)
        workspace.look_changed.connect(self._show_look)

    def _on_opened(self) -> None:
        session, self._listed = self._workspace.session, None
        self._measuring = session.latest("areas", self._show_areas) if session else None
        self._reviewed.clear()

    def _rows(self) -> dict[str | None, QTreeWidgetItem]:
        items = map(self.table.topLevelItem, range(self.table.topLevelItemCount()))
        return {item.data(_NAME, _ROLE): item for item in items if item}

    def _refresh(self) -> None:
        if self._listed != (classes := self._workspace.classes):
            self._listed = classes
            self.table.clear()
            for number, tissue in enumerate((*classes, None), start=1):
                name, key = (tissue.name, str(number) * (number < 10)) if tissue else (NO_CLASS, "0")
                item = QTreeWidgetItem(self.table, [name, key])
                item.setData(_NAME, _ROLE, tissue and tissue.name)
                item.setIcon(_NAME, swatch(tissue.color if tissue else UNCLASSIFIED_COLOR))
                item.setToolTip(_NAME, tip(name if tissue else "Marks an area, and leaves the proposals in it"))
                item.setForeground(_KEY, self.palette().placeholderText())
                for column in (_KEY, _AREA, _PERCENT):
                    item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            self._show_look()
        if (session := self._workspace.session) and session.slide.mpp and self._measuring:
            self._measuring.request(partial(class_areas, session.now.content, session.slide.mpp))

    def _show_look(self) -> None:
        look, active = self._workspace.look, self._workspace.active_class
        self._fill.setChecked(look.fill)
        for name, item in self._rows().items():
            item.setCheckState(_NAME, Qt.CheckState.Unchecked if name in look.hidden else Qt.CheckState.Checked)
            if name == (active.name if active else None):
                self.table.setCurrentItem(item)

    def _show_areas(self, areas: list[ClassArea]) -> None:
        by_name: dict[str | None, ClassArea] = {area.name: area for area in areas if area.mm2}
        for name, item in self._rows().items():
            area = by_name.get(name)
            item.setText(_AREA, f"{area.mm2:.{3 if area.mm2 < 10 else 1}f}" if area else "")
            item.setText(_PERCENT, f"{area.percent:.1f}" if area and area.percent is not None else "")
        total, confirmed = sum(area.mm2 for area in areas), sum(area.confirmed_mm2 for area in areas)
        self._reviewed.setText(f"{total:.3f} mm² in all, {confirmed / total:.0%} reviewed" if total else "")
        self.measured.emit(confirmed / (total or 1))

    def _on_click(self, item: QTreeWidgetItem) -> None:
        name, hidden = item.data(_NAME, _ROLE), self._workspace.look.hidden
        if (item.checkState(_NAME) == Qt.CheckState.Unchecked) != (name in hidden):
            self._workspace.restyle(hidden=hidden ^ {name})
        else:
            self._workspace.activate(name)

    def _open_menu(self, position: QPoint) -> None:
        if item := self.table.itemAt(position):
            self._workspace.activate(item.data(_NAME, _ROLE))
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._fill_menu(menu)
        menu.popup(self.table.viewport().mapToGlobal(position))

    def _fill_menu(self, menu: QMenu) -> None:
        menu.clear()
        if tissue := self._workspace.active_class:
            others = frozenset(self._rows()) - {tissue.name}
            menu.addAction(menu_text(f"Rename {tissue.name}…"), lambda: self._rename(tissue.name))
            menu.addAction("Change its colour…", lambda: self._recolor(tissue))
            menu.addAction("Remove it…", lambda: self._remove(tissue.name))
            menu.addAction("Show only this class", lambda: self._workspace.restyle(hidden=others))
        menu.addAction("Show all classes", lambda: self._workspace.restyle(hidden=frozenset()))
        menu.addSeparator()
        for title, classes in class_sets().items():
            menu.addAction(menu_text(f"Use the set: {title}"), partial(self.use_set, classes))

    def use_set(self, classes: list[TissueClass]) -> None:
        """Classes that have regions stay, after the new ones."""

        def change(draft: Draft) -> None:
            in_use = draft.before.class_names_in_use()
            kept = {tissue.name: tissue for tissue in draft.classes if tissue.name in in_use}
            draft.set_classes(({tissue.name: tissue for tissue in classes} | kept).values())

        self._workspace.edit_classes("Change classes", change)

    def _add(self) -> None:
        if name := clean_class_name(dialogs.ask_text(self, "Add a class") or ""):
            self._workspace.edit_classes("Add class", lambda draft: draft.add_classes([TissueClass.named(name)]))
            self._workspace.activate(name)

    def _rename(self, old: str) -> None:
        if not (new := clean_class_name(dialogs.ask_text(self, "Rename the class", old) or "")) or new == old:
            return
        if new not in self._rows() or dialogs.choose(
            self, f"There is a class '{new}'. Merge '{old}' into it?", "Merge"
        ):
            self._workspace.edit_classes("Rename class", lambda draft: edits.rename_class(draft, old, new))
            self._workspace.activate(new)

    def _recolor(self, tissue: TissueClass) -> None:
        if (color := QColorDialog.getColor(QColor(*tissue.color), self, "Colour of the class")).isValid():
            rgb = color.red(), color.green(), color.blue()
            self._workspace.edit_classes("Change colour", lambda draft: edits.recolor_class(draft, tissue.name, rgb))

    def _remove(self, name: str) -> None:
        if dialogs.choose(self, f"Remove '{name}'? Its proposals go, and your own regions lose their class.", "Remove"):
            self._workspace.edit_classes("Remove class", lambda draft: edits.remove_class(draft, name))
