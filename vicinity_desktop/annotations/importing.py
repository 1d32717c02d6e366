"""Bringing an annotation file's regions onto a slide."""

from collections import defaultdict
from dataclasses import dataclass, replace

import shapely

from vicinity_desktop.annotations.draft import ERASED, Draft
from vicinity_desktop.annotations.formats.collecting import AnnotationFile
from vicinity_desktop.annotations.pieces import cut
from vicinity_desktop.annotations.regions import Region, State, outline_digest
from vicinity_desktop.annotations.shapes import SNAP_PX, on_whole_pixels, tidy, union
from vicinity_desktop.annotations.store import MARKS
from vicinity_desktop.slides.slide import Slide

_EDGE_TOLERANCE_PX = 2


def shifted(file: AnnotationFile, offset_px: tuple[int, int]) -> AnnotationFile:
    """From the scanner's frame to QuPath's, which starts at the corner of the scanned area."""
    regions = [
        Region(each.identity, shapely.transform(each.shape, lambda points: points - offset_px)) for each in file.regions
    ]
    return replace(file, regions=regions, in_scanner_frame=False)


def placed_on(file: AnnotationFile, slide: Slide) -> AnnotationFile:
    """In QuPath's frame, going by what the file's format usually means."""
    return shifted(file, slide.offset_px) if file.in_scanner_frame else file


def count_outside(file: AnnotationFile, slide: Slide) -> int:
    """How many regions lie wholly or partly outside the slide."""
    bounds = shapely.bounds([region.shape for region in file.regions]).reshape(-1, 4)
    past = (bounds[:, :2] < -_EDGE_TOLERANCE_PX) | (
        bounds[:, 2:] - _EDGE_TOLERANCE_PX > (slide.width_px, slide.height_px)
    )
    return int(past.any(axis=1).sum())


def other_frame(file: AnnotationFile, slide: Slide) -> AnnotationFile | None:
    """The file read in the frame that its format does not usually mean, if more of it then lies on the slide."""
    other = replace(file, in_scanner_frame=False) if file.in_scanner_frame else shifted(file, slide.offset_px)
    return other if count_outside(other, slide) < count_outside(placed_on(file, slide), slide) else None


@dataclass(frozen=True)
class Imported:
    added: int
    replaced: int
    unchanged: int


def import_file(draft: Draft, file: AnnotationFile) -> Imported:
    """A region replaces the one with its id. Nothing is flattened, and a proposal never replaces a person's region."""
    existing = {region.identity.id: region for region in draft.before.regions()}
    in_use = draft.before.class_names_in_use()
    recolored = {tissue.name: tissue for tissue in file.classes if tissue.name not in in_use}
    draft.set_classes(recolored.get(tissue.name, tissue) for tissue in draft.classes)
    draft.add_classes(file.classes)
    incoming = [region for region in file.regions if _is_news(region, existing.get(region.identity.id))]
    replaced = {each.identity.id: each for each in incoming if each.identity.id in existing}
    draft.change_identities(lambda identity: None if identity.id in replaced else identity)
    for region_id, region in replaced.items():
        old = existing[region_id]
        if region.is_area and old.is_area and old.identity.state is State.PROPOSED:
            cut_away_in_qupath = tidy(shapely.difference(old.shape, region.shape))
            draft.add(ERASED, cut(cut_away_in_qupath), snap=SNAP_PX)
        elif region.is_area and old.is_area and old.identity.claims_tissue:
            draft.hide_proposals(cut(tidy(shapely.difference(old.shape, region.shape))))
    draft[MARKS] = (*draft[MARKS], *(region for region in incoming if not region.is_area))

    areas = [(region.identity, cut(region.shape)) for region in incoming if region.is_area]
    proposed = defaultdict(list)
    for identity, shapes in areas:
        if identity.state is State.PROPOSED:
            for cell, shape in shapes.items():
                proposed[cell].append(shape)
    draft.clear(
        "model", {cell: union(shapes) for cell, shapes in proposed.items() if draft["model", cell]}, snap=SNAP_PX
    )
    draft.add_new(areas)
    return Imported(len(incoming) - len(replaced), len(replaced), len(file.regions) - len(incoming))


def _is_news(region: Region, old: Region | None) -> bool:
    if old is None:
        return True
    if region.identity.state is State.PROPOSED and old.identity.state is not State.PROPOSED:
        return False
    if region.identity != old.identity:
        return True
    # An export is on whole pixels, and must not count as a change to the region that it came from.
    first, second = (on_whole_pixels(each.shape) if each.is_area else each.shape for each in (region, old))
    return outline_digest(first, None) != outline_digest(second, None)
