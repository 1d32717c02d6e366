"""Review: where the model is unsure, and a key that leads to the next area worth a look."""

import threading
from dataclasses import replace

from vicinity_desktop.annotations.content import Picked
from vicinity_desktop.gui.attention import Attention
from vicinity_desktop.gui.jobs import Latest
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.view.canvas import Canvas
from vicinity_desktop.gui.view.layers import MakeDrawing, SlideWide
from vicinity_desktop.gui.view.tint import Tint
from vicinity_desktop.learning.teaching.review import Doubt, Tour
from vicinity_desktop.memory.attention import AttentionMaps
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import Monitor

_MARGIN = 1.25


class _Doubts:
    """The map of the present result, worked out once for the layer and the tour. Any thread may ask for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: tuple[object, Doubt] | None = None

    def of(self, maps: AttentionMaps, model: ModelFile, monitor: Monitor) -> Doubt:
        with self._lock:
            key = maps, model.digest, len(maps.memory.decoded_cells())
            if self._known is None or self._known[0] != key:
                self._known = key, Doubt.of(maps.memory, maps.grid, model.card, monitor)
            return self._known[1]


class Review:
    def __init__(self, canvas: Canvas, attention: Attention, segmenting: Segmenting) -> None:
        self._canvas, self._workspace, self._attention, self._segmenting = (
            canvas,
            canvas.workspace,
            attention,
            segmenting,
        )
        self.layer = SlideWide(
            self._prepare_layer,
            "Turquoise: the model is unsure.",
            "Segment the slide to see where the model is unsure.",
        )
        self._workspace.opened.connect(self._on_opened)
        self._on_opened()

    def _on_opened(self) -> None:
        session = self._workspace.session
        self._doubts, self._tour = _Doubts(), Tour()
        self._finding: Latest[Picked | None] | None = session.latest("review", self._go_to) if session else None

    def _prepare_layer(self) -> MakeDrawing | None:
        maps, segmenter, session, doubts = (
            self._attention.maps,
            self._segmenting.segmenter,
            self._workspace.session,
            self._doubts,
        )
        if not (maps and segmenter and session):
            return None

        def make() -> Tint | None:
            found = doubts.of(maps, segmenter.model, session.monitor)
            return Tint(found.doubt, found.point_px, maps.grid, smooth=True) if found.doubt.any() else None

        return make

    def next_area(self) -> None:
        maps, segmenter, session = self._attention.maps, self._segmenting.segmenter, self._workspace.session
        if not (maps and segmenter and session and (finding := self._finding)):
            self._workspace.told.emit("Segment the slide first, to have something to review.")
            return
        doubts, tour, hidden = self._doubts, self._tour, self._workspace.look.hidden

        def find() -> Picked | None:
            return tour.next(
                doubts.of(maps, segmenter.model, session.monitor), maps.memory, session.document.content, hidden
            )

        session.run(lambda _: None, lambda _: finding.request(find))  # once the last area is accepted

    def _go_to(self, picked: Picked | None) -> None:
        if not (picked and picked.within and (session := self._workspace.session)):
            self._workspace.told.emit("You have seen every proposal. N goes round again.")
            return
        camera, (left, top, right, bottom) = self._canvas.camera, picked.shape.bounds
        scale = _MARGIN * (picked.within[2] - picked.within[0]) / min(camera.width, camera.height)
        self._canvas.look_through(replace(camera, x=(left + right) / 2, y=(top + bottom) / 2, scale=scale))
        session.select(lambda content, _: [content.pick_again(picked)])
        self._workspace.told.emit(
            f"{picked.identity.class_name}? Y accepts it, a number gives it another class, N moves on."
        )
