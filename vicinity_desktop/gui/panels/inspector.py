"""The pinned patch: its attention maps, its classes, and the neighbours that it consulted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QIcon, QImage, QPainter, QPixmap
from PySide6.QtWidgets import QGridLayout, QLabel, QProgressBar, QScrollArea, QToolButton, QVBoxLayout, QWidget

from vicinity_desktop.gui.attention import Attention
from vicinity_desktop.gui.jobs import Latest
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.theme import button, image_of, label, length_text
from vicinity_desktop.gui.view import heatmap
from vicinity_desktop.gui.view.camera import Point
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.memory.attention import AttentionMaps, PatchAttention, class_chances
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.networks.card import Card
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Pixels

_NEIGHBOURS = 4
_SMALL, _MEDIUM, _LARGE = 54, 122, 136


@dataclass(frozen=True)
class _Details:
    patch: PatchAttention
    maps: AttentionMaps
    card: Card
    scores: Scores | None
    pixels: dict[Cell, Pixels]

    @classmethod
    def read(cls, patch: PatchAttention, maps: AttentionMaps, card: Card, slide: Slide) -> _Details:
        cells = [patch.cell, *(cell for cell, _ in patch.most_attended(_NEIGHBOURS))]
        pixels = {cell: maps.grid.read_patches(slide, [cell])[0] for cell in cells}
        return cls(patch, maps, card, maps.memory.scores(patch.cell), pixels)


class Inspector(QScrollArea):
    def __init__(
        self, workspace: Workspace, attention: Attention, segmenting: Segmenting, jump: Callable[[Point], None]
    ) -> None:
        super().__init__(widgetResizable=True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self._workspace, self._attention, self._segmenting, self._jump = workspace, attention, segmenting, jump
        self._reading: Latest[_Details] | None = None
        self._shown: _Details | None = None
        workspace.opened.connect(self._on_opened)
        attention.pin_changed.connect(self._on_pin)
        self._on_pin()

    def _on_opened(self) -> None:
        session = self._workspace.session
        self._reading = session.latest("inspector", self._show) if session else None

    def _on_pin(self) -> None:
        patch, maps = self._attention.pinned, self._attention.maps
        session, segmenter = self._workspace.session, self._segmenting.segmenter
        if patch and maps and session and segmenter and self._reading:
            self._reading.request(partial(_Details.read, patch, maps, segmenter.model.card, session.slide))
        else:
            hint = "Press I and click a segmented patch to see which neighbours the model consulted."
            self._fill([label(hint, "hint")])

    def _fill(self, widgets: list[QWidget], details: _Details | None = None) -> None:
        self._shown, page = details, QWidget()
        layout = QVBoxLayout(page)
        layout.setSpacing(4)
        for widget in widgets:
            layout.addWidget(widget)
        layout.addStretch()
        if old := self.takeWidget():
            old.deleteLater()
        self.setWidget(page)

    def _show(self, details: _Details) -> None:
        patch = details.patch
        if patch is not self._attention.pinned:
            return
        patch_um = details.card.design.patch_size * details.card.mpp
        facts = "This patch has no tissue around it, and was judged alone."
        if ellipse := patch.ellipse:
            reach, focus = (
                length_text(patches * patch_um) for patches in (ellipse.reach, math.hypot(ellipse.x, ellipse.y))
            )
            facts = f"Reach\n{reach}\n\nFocus\n{focus} away"
        widgets = [_grid([self._map(patch, patch.mean, _LARGE, with_focus=True), label(facts)], columns=2)]
        if details.scores is not None:
            widgets += [label("Confidence", "heading"), _confidence(details.card, details.scores)]
        if patch.ellipse:
            neighbours = [self._neighbour(details, *each) for each in patch.most_attended(_NEIGHBOURS)]
            widgets += [label("Most attended neighbours", "heading"), _grid(neighbours, columns=4)]
            heads = [self._map(patch, head, _SMALL) for head in patch.heads]
            widgets += [label("Each head's view", "heading"), _grid(heads, columns=4)]
        if details.scores is not None:
            widgets.append(self._comparison(details, details.scores))
        self._fill(widgets, details)

    def _map(
        self, patch: PatchAttention, weights: NDArray[np.float32], side: int, *, with_focus: bool = False
    ) -> QWidget:
        colors, slots = heatmap.colored(weights, patch.present, see_through=False), len(weights)
        picture = QPixmap(QSize(side, side) * self.devicePixelRatioF())
        picture.setDevicePixelRatio(self.devicePixelRatioF())
        picture.fill(self.palette().mid().color())
        with QPainter(picture) as painter:
            painter.drawImage(
                QRectF(0, 0, side, side), QImage(colors.data, slots, slots, QImage.Format.Format_RGBA8888)
            )
            if with_focus:
                step = side / slots
                heatmap.paint_focus(
                    painter, QRectF(slots // 2 * step, slots // 2 * step, step, step), patch.ellipse, weight=1
                )
        return QLabel(pixmap=picture)

    def _neighbour(self, details: _Details, cell: Cell, share: float) -> QWidget:
        left, top, right, bottom = details.maps.grid.box_px(cell)
        made = QToolButton(autoRaise=True)
        made.setText(f"{share:.1%}")
        made.setToolTip("Go there")
        made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        made.setIcon(QIcon(QPixmap.fromImage(image_of(details.pixels[cell]))))
        made.setIconSize(QSize(_SMALL - 4, _SMALL - 4))
        made.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
        made.clicked.connect(lambda: self._jump(((left + right) / 2, (top + bottom) / 2)))
        return made

    def _comparison(self, details: _Details, scores: Scores) -> QWidget:
        holder = QWidget()
        layout = QVBoxLayout(holder)
        layout.setContentsMargins(0, 6, 0, 0)

        def show(alone: Scores) -> None:
            if self._shown is details:
                start.hide()
                pictures = [self._segmented(details, each) for each in (scores, alone)]
                layout.addWidget(_grid([label("With neighbours"), label("Without"), *pictures], columns=2))
                changed = (scores.argmin(axis=0) != alone.argmin(axis=0)).mean()
                layout.addWidget(label(f"The neighbours change the class of {changed:.0%} of this patch."))
                self.verticalScrollBar().rangeChanged.connect(
                    lambda _, end: self.verticalScrollBar().setValue(end), Qt.ConnectionType.SingleShotConnection
                )

        def compare() -> None:
            if session := self._workspace.session:
                start.setEnabled(False)
                start.setText("Waiting for the run to end…" if self._segmenting.running else "Computing…")
                self._segmenting.with_network(
                    lambda segmenter: segmenter.patch_without_context(
                        session.slide, details.patch.cell, session.monitor
                    ),
                    show,
                )

        start = button("Compare without neighbours", compare)
        layout.addWidget(start)
        return holder

    def _segmented(self, details: _Details, scores: Scores) -> QWidget:
        pixels = details.pixels[details.patch.cell]
        chosen = {tissue.name: tissue.color for tissue in self._workspace.classes}
        colors = np.array([chosen.get(tissue.name, tissue.color) for tissue in details.card.classes], np.uint8)
        labels = np.argmin([cv2.resize(each.astype(np.float32), pixels.shape[:2]) for each in scores], axis=0)
        picture = QLabel(pixmap=QPixmap.fromImage(image_of(pixels // 2 + colors[labels] // 2)), scaledContents=True)
        picture.setFixedSize(_MEDIUM, _MEDIUM)
        return picture


def _confidence(card: Card, scores: Scores) -> QWidget:
    chances, cells = class_chances(scores), list[QWidget]()
    for index in np.argsort(-chances)[:3]:
        cells += [label(card.class_names[index]), QProgressBar(value=round(100 * chances[index]))]
        cells[-1].setFixedSize(_MEDIUM, 16)
    return _grid(cells, columns=2)


def _grid(widgets: list[QWidget], *, columns: int) -> QWidget:
    holder = QWidget()
    layout = QGridLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for number, widget in enumerate(widgets):
        layout.addWidget(widget, *divmod(number, columns))
    return holder
