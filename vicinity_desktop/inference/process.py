"""A segmenter that works in a process of its own, for the window."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vicinity_desktop.annotations.proposals import Tile
from vicinity_desktop.apart import Apart, Line
from vicinity_desktop.inference.segmentation import WHOLE_SLIDE, Request, Segmenter, shared_segmenter
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.slide import Slide

_Work = Callable[[Segmenter, Slide, Line], Any]


class ProcessSegmenter(Segmenter):
    """Calls block the calling thread, one at a time, and run their callbacks on it."""

    def __init__(self, model: ModelFile, *, device: str = "auto") -> None:
        super().__init__(model, device=device)
        self._apart = Apart()

    def run(self, slide: Slide, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED) -> None:
        plain = replace(request, view_px=WHOLE_SLIDE.view_px, on_tile=WHOLE_SLIDE.on_tile)
        self._call(partial(_run, plain), slide, monitor, request)

    def patch_without_context(self, slide: Slide, cell: Cell, monitor: Monitor = UNWATCHED) -> Scores:
        scores: Scores = self._call(partial(_patch_without_context, cell), slide, monitor)
        return scores

    def prepare(self, slide: Slide, monitor: Monitor = UNWATCHED) -> None:
        self._call(_prepare, slide, monitor)

    def _call(self, work: _Work, slide: Slide, monitor: Monitor, request: Request = WHOLE_SLIDE) -> Any:
        def receive(sent: Tile | str) -> None:
            if isinstance(sent, Tile):
                request.on_tile(sent)
            else:
                self.network.device_label = sent

        job = partial(_perform, work, self.model, self.network.device_name, slide.path, slide.require_mpp())
        return self._apart.call(job, monitor, receive=receive, watch=request.view_px)

    def close(self) -> None:
        """Any thread may call it. A call under way ends as cancelled."""
        self._apart.close()


def _perform(work: _Work, model: ModelFile, device: str, path: Path, mpp: float, line: Line) -> Any:
    segmenter = shared_segmenter(model, device=device)
    segmenter.network.on_device = line.send
    with Slide(path, mpp=mpp) as slide:
        return work(segmenter, slide, line)


def _run(request: Request, segmenter: Segmenter, slide: Slide, line: Line) -> None:
    segmenter.run(slide, replace(request, view_px=lambda: line.latest, on_tile=line.send), line.monitor)


def _patch_without_context(cell: Cell, segmenter: Segmenter, slide: Slide, line: Line) -> Scores:
    return segmenter.patch_without_context(slide, cell, line.monitor)


def _prepare(segmenter: Segmenter, slide: Slide, line: Line) -> None:
    segmenter.prepare(slide, line.monitor)
