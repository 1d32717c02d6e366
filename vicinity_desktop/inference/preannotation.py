"""A model run as the window and the commands make it: its outlines become the slide's stored proposals."""

from dataclasses import replace

import shapely

from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.formats.export import to_geojson
from vicinity_desktop.annotations.proposals import Tile, proposed_regions
from vicinity_desktop.annotations.shapes import tidy
from vicinity_desktop.inference import outlining
from vicinity_desktop.inference.segmentation import WHOLE_SLIDE, Request, Segmenter
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide

SEGMENTED = "segmented"
"""The setting that names the last complete run over the whole slide."""


def is_preannotated(segmenter: Segmenter, slide: Slide, document: Document, request: Request = WHOLE_SLIDE) -> bool:
    """Whether the stored proposals come from this very run."""
    return bool(document.settings.get(SEGMENTED) == _run_name(segmenter, slide, request))


def _run_name(segmenter: Segmenter, slide: Slide, request: Request) -> list[object]:
    return [segmenter.model.label, slide.mpp, request.min_area_um2]


def preannotate(
    segmenter: Segmenter, slide: Slide, document: Document, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED
) -> list[Tile]:
    """Replace the proposals tile by tile, as they arrive. Nothing that a person decided is touched."""
    model = segmenter.model

    def store(tile: Tile) -> None:
        document.propose([tile], model=model.label, classes=model.card.tissue_classes)
        request.on_tile(tile)

    slide.require_mpp()
    if not is_preannotated(segmenter, slide, document, request):
        document.remember(SEGMENTED, None)
    tiles = segmenter.segment(slide, replace(request, on_tile=store), monitor)
    covered = request.area_px or shapely.box(0, 0, slide.width_px, slide.height_px)
    store(Tile(tidy(covered - shapely.union_all([tile.frame for tile in tiles])), {}))
    if request.area_px is None:
        document.remember(SEGMENTED, _run_name(segmenter, slide, request))
    return tiles


def proposals_as_geojson(
    segmenter: Segmenter, slide: Slide, document: Document, min_area_um2: float, monitor: Monitor = UNWATCHED
) -> bytes:
    """The model's proposals for the whole slide, which are stored too. The slide's memory keeps the result."""
    model, request = segmenter.model, Request(min_area_um2=min_area_um2)
    recipe = repr(("geojson", outlining.VERSION, float(min_area_um2), model.card.classes))
    to_store = not document.save_error and not is_preannotated(segmenter, slide, document, request)
    with segmenter.open_memory(slide) as memory:
        if not to_store and (known := memory.outlines(recipe, (0, 0))):
            return known
        tiles = (
            preannotate(segmenter, slide, document, request, monitor)
            if to_store
            else segmenter.segment(slide, request, monitor)
        )
        monitor.step("Joining the outlines")
        content = to_geojson(proposed_regions(tiles, slide=slide.fingerprint, model=model.label), model.card.classes)
        memory.put_outlines(recipe, (0, 0), content)
    return content
