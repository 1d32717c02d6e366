"""Icons, colours and small widgets, all following the system's light or dark scheme."""

import html
from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np
import qtawesome
from numpy.typing import NDArray
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QImage, QPalette, QPen, QPixmap
from PySide6.QtWidgets import (
    QApplication,
    QFormLayout,
    QHeaderView,
    QLabel,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from vicinity_desktop.slides.source import Color

ACCENT = "#6c4bd1"
STYLE = f"""
QToolBar {{ spacing: 2px; padding: 3px; border: none; }}
QToolButton#primary, QPushButton#primary {{
    background: {ACCENT}; color: white; font-weight: 600; border: none; border-radius: 5px; padding: 5px 12px;
}}
QToolButton#primary {{ padding-right: 24px; }}
QToolButton#primary::menu-button {{ border: none; border-left: 1px solid #9a83e6; width: 18px; }}
QToolButton#primary:hover, QPushButton#primary:hover {{ background: #7d5fe0; }}
QToolButton#primary:disabled, QPushButton#primary:disabled {{ background: palette(mid); color: palette(window); }}
QLabel#heading {{ font-weight: 600; margin-top: 6px; }}
QLabel#title {{ font-size: 22px; font-weight: 600; }}
QLabel#hint {{ color: palette(placeholder-text); }}
QFrame#banner {{ background: #ffe9a8; }}
QFrame#banner QLabel {{ color: #3b2f00; }}
"""


def icon(name: str, color: str | None = None) -> QIcon:
    palette = QApplication.palette()
    faded = palette.color(QPalette.ColorGroup.Disabled, QPalette.ColorRole.WindowText)
    made: QIcon = qtawesome.icon(f"mdi6.{name}", color=color or palette.windowText().color(), color_disabled=faded)
    return made


def swatch(color: Color) -> QIcon:
    square = QPixmap(32, 32)
    square.fill(QColor(*color))
    return untinted(square)


def untinted(picture: QPixmap) -> QIcon:
    """Qt would tint it in a selected row."""
    made = QIcon(picture)
    made.addPixmap(picture, QIcon.Mode.Selected)
    return made


def label(text: str = "", style: str = "") -> QLabel:
    """Users' text stays text: it is never read as HTML."""
    made = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=True)
    made.setObjectName(style)
    return made


def button(text: str, pressed: Callable[[], object], style: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setObjectName(style)
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys with the slide
    made.clicked.connect(lambda: pressed())
    return made


def form(fields: Mapping[str, QWidget]) -> QWidget:
    holder = QWidget()
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for title, field in fields.items():
        layout.addRow(title, field)
    return holder


def table_of(rows: Sequence[Sequence[str]]) -> QTreeWidget:
    """The first row is the header."""
    table = QTreeWidget()
    table.setRootIsDecorated(False)
    table.setHeaderLabels(list(rows[0]))
    table.addTopLevelItems([QTreeWidgetItem(list(row)) for row in rows[1:]])
    table.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
    return table


def tip(text: str) -> str:
    """Plain text for a tool tip."""
    return f"<qt>{html.escape(text)}</qt>"


def menu_text(text: str) -> str:
    """Plain text for a menu or a button, where & would mark a shortcut."""
    return text.replace("&", "&&")


def pen(color: QColor | str, width: float = 1.5) -> QPen:
    return QPen(QColor(color), width, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin)


def image_of(pixels: NDArray[np.uint8]) -> QImage:
    """RGB, or premultiplied RGBA, in the form that Qt draws fastest. Any thread may call it."""
    height, width, channels = pixels.shape
    image = QImage(
        width, height, QImage.Format.Format_RGB32 if channels == 3 else QImage.Format.Format_ARGB32_Premultiplied
    )
    target = np.frombuffer(image.bits(), np.uint8).reshape(height, width, 4)
    cv2.cvtColor(pixels, cv2.COLOR_RGB2BGRA if channels == 3 else cv2.COLOR_RGBA2BGRA, target)
    return image


def length_text(um: float) -> str:
    return f"{um / 1000:.3g} mm" if um >= 999.5 else f"{um:.3g} µm"


def area_text(px2: float, mpp: float | None) -> str:
    if mpp is None:
        return f"{px2:,.0f} px²"
    um2 = px2 * mpp**2
    return f"{um2 / 1e6:,.3f} mm²" if um2 >= 1e5 else f"{um2:,.0f} µm²"
