"""Model runs in the background, with the model and the device that the user chose."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import shapely
from PySide6.QtCore import QObject, QTimer, Signal

from vicinity_desktop.annotations.proposals import Tile
from vicinity_desktop.errors import Cancelled
from vicinity_desktop.gui.jobs import OnError, Worker
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.inference.preannotation import SEGMENTED, preannotate
from vicinity_desktop.inference.segmentation import DEFAULT_MIN_AREA_UM2, Request, Segmenter
from vicinity_desktop.networks.card import STARTER, ModelFile
from vicinity_desktop.progress import Monitor, Progress, ignore
from vicinity_desktop.slides.source import Box

T = TypeVar("T")
_PREPARE_AFTER_MS = 1500


class MakeSegmenter(Protocol):
    def __call__(self, model: ModelFile, *, device: str) -> Segmenter: ...


class Segmenting(QObject):
    model_changed = Signal()
    progressed = Signal(object)
    """A `Progress`, or None when the run has ended."""
    advanced = Signal()
    """The slide's memory holds more than before."""

    def __init__(
        self, workspace: Workspace, view_px: Callable[[], Box], make: MakeSegmenter, device: str | None
    ) -> None:
        super().__init__(workspace)
        self._workspace, self._view_px, self._make = workspace, view_px, make
        self._preferences = workspace.preferences
        self.device: str = device or self._preferences.get("device", "auto")
        self.model_name: str = STARTER
        self.segmenter: Segmenter | None = None
        self._run: Monitor | None = None
        self._loader = Worker("model", workspace.failed.emit)
        self._network: Worker | None = None
        self._idle = QTimer(self, singleShot=True, interval=_PREPARE_AFTER_MS)
        self._idle.timeout.connect(self._prepare)
        workspace.opened.connect(self._on_opened)
        workspace.resolution_changed.connect(self.cancel)
        self._restore_model()

    @property
    def running(self) -> bool:
        return self._run is not None

    @property
    def min_area_um2(self) -> float:
        return float(self._preferences.get("min_area_um2", DEFAULT_MIN_AREA_UM2))

    def _restore_model(self) -> None:
        name = self._preferences.get("model", STARTER)

        def load() -> tuple[str, ModelFile]:
            try:
                return name, ModelFile.open(name)
            except Exception as error:
                self._loader.post(partial(self._workspace.warned.emit, f"Using the starter model. {error}"))
                return STARTER, ModelFile.open()

        self._loader.submit(load, lambda loaded: self._adopt(*loaded))

    def choose_model(self, name: Path | str) -> None:
        """A file that is not a model leaves the present one in place."""
        name = STARTER if name == STARTER else str(Path(name).absolute())

        def adopt(model: ModelFile) -> None:
            self._preferences.set("model", name)
            if name != STARTER:
                self._preferences.add_recent("models", Path(name))
            self._adopt(name, model)

        self._loader.submit(lambda: ModelFile.open(name), adopt)

    def choose_device(self, device: str) -> None:
        self.device = device
        self._preferences.set("device", device)
        if self.segmenter:
            self._adopt(self.model_name, self.segmenter.model)

    def _adopt(self, name: str, model: ModelFile) -> None:
        if self.segmenter:
            self.cancel()
            self.segmenter.close()
        self.model_name, self.segmenter = name, self._make(model, device=self.device)
        self.model_changed.emit()
        self._idle.start()

    def _on_opened(self) -> None:
        self.cancel()
        self._end()
        self._network = self._workspace.session.worker("network") if self._workspace.session else None
        self._idle.start()

    def _prepare(self) -> None:
        session = self._workspace.session
        if session and session.slide.mpp and not self.running and not session.now.settings.get(SEGMENTED):
            monitor = Monitor(notice=self._warn, cancel=session.monitor.cancel)
            # A fault is reported when Segment is pressed.
            self.with_network(lambda segmenter: segmenter.prepare(session.slide, monitor), failed=ignore)

    def _warn(self, text: str) -> None:
        self._loader.post(lambda: self._workspace.warned.emit(text))

    def with_network(
        self, work: Callable[[Segmenter], T], then: Callable[[T], object] = ignore, failed: OnError | None = None
    ) -> None:
        """Queue work for the open slide behind any run."""
        if self._network and self.segmenter:
            self._network.submit(partial(work, self.segmenter), then, failed)

    def start(self, area: Callable[[], shapely.Geometry] | None = None) -> None:
        """The whole slide, or an area that is worked out in the background. The slide must have a resolution."""
        session, network = self._workspace.session, self._network
        if not session or not network or self.running:
            return
        monitor = self._run = Monitor(lambda now: network.post(lambda: self.progressed.emit(now)), self._warn)
        min_area_um2, self._workspace.segmenting = self.min_area_um2, True

        def arrived() -> None:
            session.sync()
            self.advanced.emit()

        def work(segmenter: Segmenter) -> list[Tile]:
            request = Request(
                area_px=area() if area else None,
                min_area_um2=min_area_um2,
                view_px=self._view_px,
                on_tile=lambda _: network.post(arrived),
            )
            return preannotate(segmenter, session.slide, session.document, request, monitor)

        def finished(tiles: list[Tile]) -> None:
            self._end()
            session.sync()
            if any(tile.outlines for tile in tiles):
                self._workspace.told.emit("Segmented. Dashed outlines are proposals until you accept them.")
            else:
                self._workspace.warned.emit(f"No tissue was found {'in this area' if area else 'on this slide'}.")

        def failed(error: Exception) -> None:
            self._end()
            if isinstance(error, Cancelled):
                self._workspace.told.emit("Cancelled. Segment again to go on from here.")
            else:
                self._workspace.failed.emit(error)

        def begin(_: None) -> None:
            if self._run is monitor:
                self.with_network(work, finished, failed) if self.segmenter else self._end()

        self.progressed.emit(Progress("Loading the model"))
        self._loader.submit(lambda: None, begin)  # behind a model that is still being read

    def cancel(self) -> None:
        if self._run:
            self._run.cancel.set()

    def _end(self) -> None:
        self._run, self._workspace.segmenting = None, False
        self.progressed.emit(None)

    def close(self) -> None:
        self.cancel()
        self._idle.stop()
        self._loader.stop()
        if self.segmenter:
            self.segmenter.close()
