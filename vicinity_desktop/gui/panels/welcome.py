"""What an empty window shows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QVBoxLayout, QWidget

from vicinity_desktop.gui.theme import button, label, menu_text, tip


class Welcome(QWidget):
    def __init__(
        self,
        recent: list[Path],
        *,
        browse: Callable[[], object],
        sample: Callable[[], object],
        reopen: Callable[[Path], object],
    ) -> None:
        super().__init__()
        texts = [
            label("Drop a slide or a folder here", "title"),
            label("Nothing leaves this computer. For research use only.", "hint"),
        ]
        self.sample = button("Try the synthetic sample", sample)
        buttons = [button("Open a slide…", browse, "primary"), self.sample]
        for path in recent[:5]:
            buttons.append(link := button(menu_text(path.name), partial(reopen, path)))
            link.setFlat(True)
            link.setToolTip(tip(str(path)))
        layout = QVBoxLayout(self)
        layout.setSpacing(10)
        layout.addStretch(2)
        for text in texts:
            text.setAlignment(Qt.AlignmentFlag.AlignCenter)
            layout.addWidget(text)
        layout.addSpacing(12)
        for each in buttons:
            each.setMinimumSize(240, 32)
            layout.addWidget(each, alignment=Qt.AlignmentFlag.AlignCenter)
        layout.addStretch(3)
