"""The open slide's attention, as the chosen model left it in the slide's memory."""

from PySide6.QtCore import QObject, Signal

from vicinity_desktop.gui.jobs import Latest, Worker
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.view.camera import Point
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.memory.attention import AttentionMaps, PatchAttention
from vicinity_desktop.slides.grid import Cell


class Attention(QObject):
    maps_changed = Signal()
    focus_changed = Signal()
    pin_changed = Signal()

    def __init__(self, workspace: Workspace, segmenting: Segmenting) -> None:
        super().__init__(workspace)
        self._workspace, self._segmenting = workspace, segmenting
        self.maps: AttentionMaps | None = None
        self.hovered: PatchAttention | None = None
        self.pinned: PatchAttention | None = None
        self._hovered_cell: Cell | None = None
        self._opening = False
        self._worker: Worker | None = None
        self._hovering: Latest[PatchAttention | None] | None = None
        workspace.opened.connect(self._on_opened)
        workspace.resolution_changed.connect(self._reset)
        segmenting.model_changed.connect(self._reset)
        segmenting.taught.connect(self._on_taught)
        segmenting.advanced.connect(self._on_advance)
        segmenting.progressed.connect(lambda now: None if now or self.maps else self._open_memory())

    @property
    def focus(self) -> PatchAttention | None:
        """The patch under the mouse, or else the pinned one."""
        return self.hovered or self.pinned

    def _on_opened(self) -> None:
        session = self._workspace.session
        self._worker = session.worker("attention") if session else None
        self._hovering = Latest(self._worker, self._show, self._unreadable) if self._worker else None
        self._reset()

    def _reset(self) -> None:
        self.maps = self.hovered = self._hovered_cell = None
        self._opening = False
        self._pin(None)
        self.maps_changed.emit()
        self._open_memory()

    def _on_taught(self) -> None:
        if self.maps and self._segmenting.segmenter:
            self.maps.memory.use_head(self._segmenting.segmenter.model.head)
        if self.pinned:
            self._pin(None)

    def _on_advance(self) -> None:
        self._hovered_cell = None  # it may have a result by now
        if self.maps is None and not self._opening:
            self._open_memory()

    def _open_memory(self) -> None:
        session, segmenter, mpp = self._workspace.session, self._segmenting.segmenter, self._workspace.mpp
        if not (session and segmenter and mpp and self._worker):
            return

        def load() -> AttentionMaps | None:
            if not segmenter.memory_path(session.slide).exists():
                return None
            memory = session.resources.enter_context(segmenter.open_memory(session.slide))
            return AttentionMaps(memory, segmenter.grid(session.slide))

        def adopt(maps: AttentionMaps | None) -> None:
            now, self._opening = self._segmenting.segmenter, False
            if maps and not self.maps and now and now.network is segmenter.network and mpp == self._workspace.mpp:
                maps.memory.use_head(now.model.head)
                self.maps = maps
                self.maps_changed.emit()

        self._opening = True
        self._worker.submit(load, adopt, self._unreadable)

    def _unreadable(self, error: Exception) -> None:
        self.maps, self._opening = None, False
        self._workspace.warned.emit(str(error))

    def hover(self, point: Point | None) -> None:
        maps = self.maps
        cell = maps.grid.cell_at(*point) if maps and point else None
        if cell != self._hovered_cell:
            self._hovered_cell = cell
            if maps and cell and self._hovering:
                self._hovering.request(lambda: maps.at(cell))
            else:
                self._show(None)

    def _show(self, patch: PatchAttention | None) -> None:
        self.hovered = patch if self._hovered_cell else None
        self.focus_changed.emit()

    def pin(self, point: Point) -> None:
        if (maps := self.maps) and self._worker:
            self._worker.submit(
                lambda: maps.at(maps.grid.cell_at(*point)),
                lambda patch: self._pin(patch) if self.maps is maps else None,
                self._unreadable,
            )

    def unpin(self) -> bool:
        was_pinned = self.pinned is not None
        self._pin(None)
        return was_pinned

    def _pin(self, patch: PatchAttention | None) -> None:
        self.pinned = patch
        self.pin_changed.emit()
        self.focus_changed.emit()
