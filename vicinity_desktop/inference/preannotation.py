"""A model run as the window and the commands make it: its outlines become the slide's stored proposals."""

import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.formats.export import feature_count, to_geojson
from vicinity_desktop.annotations.formats.reading import read_annotations
from vicinity_desktop.annotations.proposals import Finals, Tile, proposed_regions
from vicinity_desktop.annotations.shapes import area_of, polygons_of, tidy
from vicinity_desktop.inference import outlining
from vicinity_desktop.inference.segmentation import WHOLE_SLIDE, Request, Segmenter
from vicinity_desktop.memory.slide_memory import rebuilding
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Box
from vicinity_desktop.workers import give_back_memory

SEGMENTED = "segmented"
"""The setting that names the last complete run over the whole slide."""
_GATHERING_SECONDS, _MOST_WAITING = 1.0, 96
_LARGEST_KEPT_BYTES = 500e6  # SQLite takes no value over 1 GB
_CONTENT, _AREAS = (0, 0), (1, 0)


def is_preannotated(segmenter: Segmenter, slide: Slide, document: Document, request: Request = WHOLE_SLIDE) -> bool:
    """Whether the stored proposals come from this very run."""
    return bool(document.settings.get(SEGMENTED) == run_name(segmenter, slide, request))


def run_name(segmenter: Segmenter, slide: Slide, request: Request) -> list[object]:
    return [segmenter.model.label, slide.mpp, request.min_area_um2]


class _Storing:
    """Previews are stored at once. Final tiles that come in quick succession are stored together, which is cheaper."""

    def __init__(self, model: ModelFile, document: Document, request: Request) -> None:
        self._model, self._document, self._request = model, document, request
        self._waiting: dict[Box, Tile] = {}
        self._due = time.monotonic() + _GATHERING_SECONDS
        self.frames: list[shapely.Geometry] = []
        """Of the final tiles that are stored."""
        self.found = False
        self._lock, self._flushing = threading.Lock(), threading.RLock()

    def add(self, tile: Tile) -> None:
        """A final tile waits for a thread that is storing others only if many are waiting with it."""
        with self._lock:
            self._waiting[tile.frame.bounds] = tile
            urgent = not tile.final or len(self._waiting) >= _MOST_WAITING
        if (urgent or time.monotonic() > self._due) and self._flushing.acquire(blocking=urgent):
            try:
                self.flush()
            finally:
                self._flushing.release()

    def flush(self) -> None:
        with self._flushing:
            with self._lock:
                tiles, self._waiting = list(self._waiting.values()), {}
            self._due = time.monotonic() + _GATHERING_SECONDS
            if tiles:
                self._document.propose(tiles, model=self._model.label, classes=self._model.card.tissue_classes)
            for tile in tiles:
                if tile.final:
                    self.frames.append(tile.frame)
                    self.found |= bool(tile.outlines)
                self._request.on_tile(tile)


def preannotate(
    segmenter: Segmenter, slide: Slide, document: Document, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED
) -> bool:
    """Replace the proposals tile by tile, and say if there are any. Nothing that a person decided is touched."""
    slide.require_mpp()
    if not is_preannotated(segmenter, slide, document, request):
        document.remember(SEGMENTED, None)
    storing = _Storing(segmenter.model, document, request)
    try:
        segmenter.run(slide, replace(request, on_tile=storing.add), monitor)
    finally:
        storing.flush()
    covered = request.area_px or shapely.box(0, 0, slide.width_px, slide.height_px)
    storing.add(Tile(tidy(covered - shapely.union_all(storing.frames)), {}))
    storing.flush()
    if request.area_px is None:
        document.remember(SEGMENTED, run_name(segmenter, slide, request))
    return storing.found


@dataclass(frozen=True)
class Proposals:
    content: bytes
    """GeoJSON."""
    regions: int
    mm2: dict[str, float]
    has_gaps: bool
    """Some of the slide could not be read."""


@rebuilding
def proposals_as_geojson(
    segmenter: Segmenter, slide: Slide, document: Document, min_area_um2: float, monitor: Monitor = UNWATCHED
) -> Proposals:
    """The model's proposals for the whole slide, which are stored too. The slide's memory keeps the result."""
    model, finals = segmenter.model, Finals()
    request = Request(min_area_um2=min_area_um2, on_tile=finals.add)
    recipe = repr(("geojson", outlining.VERSION, model.digest, float(min_area_um2), model.card.classes))
    to_store = not document.save_error and not is_preannotated(segmenter, slide, document, request)
    with segmenter.open_memory(slide) as memory:
        content, areas = (None if to_store else memory.outlines(recipe, key) for key in (_CONTENT, _AREAS))
        if content and areas:
            segmenter.report(slide, memory, monitor)
            return Proposals(content, feature_count(content), json.loads(areas), has_gaps=False)
        if to_store:
            preannotate(segmenter, slide, document, request, monitor)
        else:
            segmenter.run(slide, request, monitor)
        tiles = finals.row_by_row()
        monitor.step("Joining the outlines")
        document.unload()
        give_back_memory()
        mm2: dict[str, float] = dict.fromkeys((tissue.name for tissue in model.card.tissue_classes), 0.0)
        for tile in tiles:
            for name, shape in tile.outlines.items():
                mm2[name] += shape.area * (slide.require_mpp() / 1000) ** 2
        content = to_geojson(proposed_regions(tiles, slide=slide.fingerprint, model=model.label), model.card.classes)
        if not (has_gaps := bool(memory.gaps())) and len(content) < _LARGEST_KEPT_BYTES:
            memory.put_outlines(recipe, _CONTENT, content)
            memory.put_outlines(recipe, _AREAS, json.dumps(mm2).encode())
    return Proposals(content, feature_count(content), mm2, has_gaps)


def adopt_proposals(segmenter: Segmenter, slide: Slide, document: Document, request: Request, path: Path) -> None:
    """Store the GeoJSON that this very run wrote earlier or elsewhere, unless its proposals are stored already."""
    if document.save_error or is_preannotated(segmenter, slide, document, request):
        return
    shapes = defaultdict(list)
    for region in read_annotations(path).regions:
        shapes[region.identity.class_name or ""].append(region.shape)
    outlines = {name: area_of(polygons_of(each)) for name, each in shapes.items()}
    whole = Tile(shapely.box(0, 0, slide.width_px, slide.height_px), outlines)
    document.propose([whole], model=segmenter.model.label, classes=segmenter.model.card.tissue_classes)
    document.remember(SEGMENTED, run_name(segmenter, slide, request))
