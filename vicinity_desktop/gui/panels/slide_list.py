"""The slides of the open folder, each with its thumbnail and state."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QPoint, QSize, Qt, QTimer
from PySide6.QtGui import QIcon, QImage, QPixmap, QResizeEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem

from vicinity_desktop.annotations.store import Store, store_path
from vicinity_desktop.errors import VicinityError
from vicinity_desktop.gui.jobs import Worker
from vicinity_desktop.gui.theme import image_of, tip, untinted
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.inference.preannotation import SEGMENTED
from vicinity_desktop.slides.formats import slides_in
from vicinity_desktop.slides.slide import Slide

_THUMBNAIL = 56
_LARGEST_LEVEL_FOR_THUMBNAIL = 1e8


@dataclass(frozen=True)
class _Summary:
    state: str
    thumbnail: QImage | None = None
    fault: str = ""


def state_of(fingerprint: str) -> str:
    with closing(Store(store_path(fingerprint))) as store:
        layers, segmented = store.layers_in_use(), store.setting(SEGMENTED)
    run = "Segmented" if segmented else "Partly segmented" if "model" in layers else ""
    return (f"{run}, edited" if run else "Annotated") if layers - {"model"} else run or "New"


def _square_thumbnail(slide: Slide) -> QImage:
    side = 2 * _THUMBNAIL
    downsample = max(slide.width_px, slide.height_px) / side
    x, y = ((length - side) // 2 for length in slide.size_at(downsample))
    return image_of(slide.read(x, y, side, side, downsample=downsample))


def _summarise(path: Path) -> _Summary:
    try:
        with Slide(path) as slide:
            quick = slide.width_px * slide.height_px / slide.downsamples[-1] ** 2 < _LARGEST_LEVEL_FOR_THUMBNAIL
            return _Summary(state_of(slide.fingerprint), _square_thumbnail(slide) if quick else None)
    except VicinityError as error:
        return _Summary("Cannot be read", fault=str(error))


class SlideList(QListWidget):
    """Only the rows on screen are read, so a folder may hold thousands."""

    def __init__(self, workspace: Workspace, open_slide: Callable[[Path], None]) -> None:
        super().__init__()
        self._workspace = workspace
        self.paths: list[Path] = []
        self._summarised: set[Path] = set()
        self._remarks: dict[Path, tuple[str, str]] = {}
        self._reading = False
        self._worker = Worker("slide list", workspace.failed.emit)
        self.setIconSize(QSize(_THUMBNAIL, _THUMBNAIL))
        self.setUniformItemSizes(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.itemClicked.connect(lambda item: open_slide(self.paths[self.row(item)]))
        self.verticalScrollBar().valueChanged.connect(self._read_next)
        self._restate = QTimer(self, singleShot=True, interval=400)
        self._restate.timeout.connect(self._read_open_state)
        workspace.opened.connect(self._on_opened)
        workspace.changed.connect(lambda: self._restate.isActive() or self._restate.start())

    def _on_opened(self) -> None:
        if not (session := self._workspace.session):
            return
        path = session.slide.path.absolute()
        self._summarised.discard(self.paths[self.currentRow()] if self.currentRow() >= 0 else path)
        if path in self.paths:
            self.setCurrentRow(self.paths.index(path))
            self._read_next()
        else:
            self._worker.submit(
                lambda: slides_in(path.parent),
                lambda found: self._list_around(path, found),
                lambda _: self._list_around(path, []),
            )

    def _list_around(self, path: Path, found: list[Path]) -> None:
        if (session := self._workspace.session) and session.slide.path.absolute() == path:
            self.show_slides(found if path in found else [path, *found])
            self.setCurrentRow(self.paths.index(path))

    def show_slides(self, paths: list[Path]) -> None:
        self.paths, self._summarised = [path.absolute() for path in paths], set()
        self.clear()
        blank = QPixmap(_THUMBNAIL, _THUMBNAIL)
        blank.fill(self.palette().window().color())
        for path in self.paths:
            item = QListWidgetItem(QIcon(blank), f"{path.name}\n", self)
            item.setSizeHint(QSize(0, _THUMBNAIL + 8))
        self._read_next()

    def reorder(self, paths: list[Path]) -> None:
        self.show_slides(paths)
        if (session := self._workspace.session) and (path := session.slide.path.absolute()) in self.paths:
            self.setCurrentRow(self.paths.index(path))

    def remark(self, path: Path, text: str, fault: str | None = None) -> None:
        """What a batch made of a slide. Its state is read again."""
        self._remarks[path] = text, fault or ""
        self._summarised.discard(path)
        self._read_next()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._read_next()

    def _read_next(self) -> None:
        first = max(0, self.indexAt(QPoint(4, 4)).row())
        on_screen = self.paths[first : first + self.height() // _THUMBNAIL + 2]
        if not self._reading and (path := next((each for each in on_screen if each not in self._summarised), None)):
            self._reading = True
            self._summarised.add(path)
            self._worker.submit(lambda: _summarise(path), lambda summary: self._on_summary(path, summary))

    def _on_summary(self, path: Path, summary: _Summary) -> None:
        self._reading = False
        self._show(path, summary)
        self._read_next()

    def _read_open_state(self) -> None:
        if session := self._workspace.session:
            slide = session.slide
            self._worker.submit(
                lambda: _Summary(state_of(slide.fingerprint)),
                lambda summary: self._show(slide.path.absolute(), summary),
                lambda _: None,
            )

    def _show(self, path: Path, summary: _Summary) -> None:
        if path in self.paths:
            item = self.item(self.paths.index(path))
            remark, fault = self._remarks.get(path, ("", ""))
            item.setText("\n".join(filter(None, (path.name, summary.state, remark))))
            item.setToolTip(tip(summary.fault or fault or path.name))
            if summary.thumbnail:
                item.setIcon(untinted(QPixmap.fromImage(summary.thumbnail)))

    def stop(self) -> None:
        self._worker.stop()
