"""The toolbar, in the order of the work: open, segment, inspect, correct, teach, export."""

from collections.abc import Mapping

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QSizePolicy, QToolBar, QToolButton, QWidget

_WORDED = ("Open…", "Attention", "Accept", "Teach", "Export to QuPath…")


class Toolbar(QToolBar):
    def __init__(self, actions: Mapping[str, QAction], segment_menu: QMenu, model_menu: QMenu) -> None:
        super().__init__("Tools")
        self.setMovable(False)
        self.setIconSize(QSize(22, 22))
        self.toggleViewAction().setVisible(False)
        self.segment, self.model, spacer = QToolButton(), QToolButton(), QWidget()
        self.segment.setObjectName("primary")
        self.segment.setText("Segment")
        self.segment.setToolTip(actions["Segment the whole slide"].toolTip())
        self.segment.setMenu(segment_menu)
        self.segment.setPopupMode(QToolButton.ToolButtonPopupMode.MenuButtonPopup)
        self.segment.clicked.connect(actions["Segment the whole slide"].trigger)
        self.model.setMenu(model_menu)
        self.model.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.model.setMaximumWidth(200)
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        groups: list[list[str | QWidget]] = [
            ["Open…"],
            [self.segment, self.model],
            ["Attention", "Attention ellipses"],
            ["Select", "Brush", "Wand", "Polygon", "Rectangle", "Edit vertices", "Split", "Ruler"],
            ["Next area to review", "Accept", "Accept all in view"],
            ["Teach"],
            ["Undo", "Redo", spacer, "Export to QuPath…"],
        ]
        for group in groups:
            if group is not groups[0]:
                self.addSeparator()
            for item in group:
                self.addAction(actions[item]) if isinstance(item, str) else self.addWidget(item)
        worded = [self.model, *(self.widgetForAction(actions[title]) for title in _WORDED)]
        for each in self.findChildren(QToolButton):
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            if each in worded:
                each.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
