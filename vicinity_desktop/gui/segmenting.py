"""Model runs in the background, with the model and the device that the user chose."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import shapely
from PySide6.QtCore import QObject, QTimer, Signal

from vicinity_desktop.errors import Cancelled, TrainingDataError
from vicinity_desktop.gui.jobs import OnError, Worker
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.inference.preannotation import SEGMENTED, preannotate
from vicinity_desktop.inference.segmentation import DEFAULT_MIN_AREA_UM2, Request, Segmenter
from vicinity_desktop.learning.teaching.course import Course
from vicinity_desktop.networks.card import STARTER, ModelFile
from vicinity_desktop.progress import Monitor, Progress, ignore
from vicinity_desktop.slides.source import Box

_PREPARE_AFTER_MS = 1500
Learn = Callable[[Course, Segmenter, Monitor], Course]
"""From what the model has been taught to what it is to be taught. It runs in the background."""


class MakeSegmenter(Protocol):
    def __call__(self, model: ModelFile, *, device: str) -> Segmenter: ...


class Segmenting(QObject):
    model_changed = Signal()
    taught = Signal()
    """The same network has another head."""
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
        self.opened: ModelFile | None = None
        """The model as its file has it."""
        self.course = Course()
        self.segmenter: Segmenter | None = None
        """With all that the model has been taught."""
        self._queued: Callable[[], None] | None = None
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

    def _load(self, name: str) -> tuple[str, ModelFile, Course, ModelFile]:
        opened = ModelFile.open(name)
        course = Course.kept_for(opened, Monitor(notice=self._warn))
        return name, opened, course, course.taught(opened) if Course.is_kept_for(opened) else opened

    def _restore_model(self) -> None:
        name = self._preferences.get("model", STARTER)

        def load() -> tuple[str, ModelFile, Course, ModelFile]:
            try:
                return self._load(name)
            except Exception as error:
                self._warn(f"Using the starter model. {error}")
                return self._load(STARTER)

        self._loader.submit(load, lambda loaded: self._adopt(*loaded))

    def choose_model(self, name: Path | str) -> None:
        """A file that is not a model leaves the present one in place."""
        name = STARTER if name == STARTER else str(Path(name).absolute())

        def adopt(loaded: tuple[str, ModelFile, Course, ModelFile]) -> None:
            if name != self.model_name:
                self._preferences.set("previous_model", self.model_name)
            self._preferences.set("model", name)
            if name != STARTER:
                self._preferences.add_recent("models", Path(name))
            self._adopt(*loaded)

        self._loader.submit(lambda: self._load(name), adopt)

    def choose_device(self, device: str) -> None:
        self.device = device
        self._preferences.set("device", device)
        if self.segmenter and self.opened:
            self._adopt(self.model_name, self.opened, self.course, self.segmenter.model)

    def _adopt(self, name: str, opened: ModelFile, course: Course, model: ModelFile) -> None:
        self.opened, self.course = opened, course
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
        if session and session.slide.mpp and not self.running and self.segmenter:
            run = session.now.settings.get(SEGMENTED)
            if run and run[0] != self.segmenter.model.label:
                self._workspace.told.emit(
                    "These proposals are from another model, or from before a lesson. Segment to update them."
                )
            if run and not self.segmenter.memory_path(session.slide).exists():
                return
            monitor = Monitor(notice=self._warn, cancel=session.monitor.cancel)
            # A fault is reported when Segment is pressed.
            self.with_network(lambda segmenter: segmenter.prepare(session.slide, monitor), failed=ignore)

    def _warn(self, text: str) -> None:
        self._loader.post(lambda: self._workspace.warned.emit(text))

    def with_network[T](
        self, work: Callable[[Segmenter], T], then: Callable[[T], object] = ignore, failed: OnError | None = None
    ) -> None:
        """Queue work for the open slide behind any run."""
        if self._network and self.segmenter:
            self._network.submit(partial(work, self.segmenter), then, failed)

    def start(self, area: Callable[[], shapely.Geometry] | None = None) -> None:
        """The whole slide, or an area that is worked out in the background. The slide must have a resolution."""
        if not self.running:
            self._begin(
                area, lambda segmenter, _: segmenter, "Segmented. Dashed outlines are proposals until you accept them."
            )

    def reteach(self, learn: Learn, replaced: Callable[[Course], None] = ignore) -> None:
        """Change what the model was taught, and update the slide. A run under way gives way to it."""
        if self.running:
            self.cancel()
            self._queued = partial(self.reteach, learn, replaced)
            return
        opened, before = self.opened, self.course

        def adopt(course: Course, segmenter: Segmenter) -> None:
            if opened and self.segmenter and self.segmenter.network is segmenter.network:
                self.course, self.segmenter = course, segmenter
                self._loader.submit(lambda: course.keep(opened))
                replaced(before)
                self.taught.emit()

        def first(segmenter: Segmenter, monitor: Monitor) -> Segmenter:
            assert opened, "there is a segmenter"
            monitor.progress(Progress("Learning"))
            course = learn(before, segmenter, replace(monitor, notice=ignore))
            taught = segmenter.with_model(course.taught(opened))
            self._loader.post(partial(adopt, course, taught))
            return taught

        if opened:
            self._begin(None, first, "The proposals are up to date.")

    def _begin(
        self, area: Callable[[], shapely.Geometry] | None, first: Callable[[Segmenter, Monitor], Segmenter], done: str
    ) -> None:
        session, network = self._workspace.session, self._network
        if not session or not network:
            return
        monitor = self._run = Monitor(lambda now: network.post(lambda: self.progressed.emit(now)), self._warn)
        min_area_um2 = self.min_area_um2

        def arrived() -> None:
            session.sync()
            self.advanced.emit()

        def work(segmenter: Segmenter) -> bool:
            request = Request(
                area_px=area() if area else None,
                min_area_um2=min_area_um2,
                view_px=self._view_px,
                on_tile=lambda _: network.post(arrived),
            )
            return preannotate(first(segmenter, monitor), session.slide, session.document, request, monitor)

        def finished(found: bool) -> None:
            self._end()
            session.sync()
            if found:
                self._workspace.told.emit(done)
            else:
                self._workspace.warned.emit(f"No tissue was found {'in this area' if area else 'on this slide'}.")

        def failed(error: Exception) -> None:
            self._end()
            if isinstance(error, Cancelled):
                self._workspace.told.emit("" if self.running else "Cancelled. Segment again to go on from here.")
            elif isinstance(error, TrainingDataError):
                self._workspace.told.emit(str(error))
            else:
                self._workspace.failed.emit(error)

        def begin(_: None) -> None:
            if self._run is monitor:
                self.with_network(work, finished, failed) if self.segmenter else self._end()

        self.progressed.emit(Progress("Loading the model"))
        self._loader.submit(lambda: None, begin)  # behind a model that is still being read

    def cancel(self) -> None:
        self._queued = None
        if self._run:
            self._run.cancel.set()

    def _end(self) -> None:
        queued, self._run, self._queued = self._queued, None, None
        queued() if queued else self.progressed.emit(None)

    def close(self) -> None:
        self.cancel()
        self._idle.stop()
        self._loader.stop(finish_queue=True)  # which may be storing a lesson
        if self.segmenter:
            self.segmenter.close()
