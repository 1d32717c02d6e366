"""Filling small holes and removing specks. Proposals stay proposals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from vicinity_desktop.annotations.content import Picked, without
from vicinity_desktop.annotations.draft import ERASED, Draft, layer_of
from vicinity_desktop.annotations.pieces import cut
from vicinity_desktop.annotations.regions import Identity, Region, State
from vicinity_desktop.annotations.shapes import SNAP_PX, polygons_of, union


def _targets(draft: Draft, picked: Sequence[Picked]) -> list[Region]:
    """The picked regions, or else every proposal."""
    if picked:
        current = (draft.before.pick_again(each) for each in picked)
        return [Region(each.identity, each.shape) for each in current if each]
    return [region for region in draft.before.regions() if region.identity.state is State.PROPOSED]


def _as_stored(draft: Draft, regions: list[Region]) -> list[Identity]:
    """A connected area of a sheet has an id only while it is picked."""
    stored = {piece.identity.id for content in draft.before.cells.values() for piece in content.person + content.model}
    return [each.identity if each.identity.id in stored else replace(each.identity, id="") for each in regions]


def fill_holes(draft: Draft, picked: Sequence[Picked], *, largest_px2: float) -> int:
    """Returns how many holes were filled. A person's regions inside a hole stay as they are."""
    regions, count = _targets(draft, picked), 0
    holes = [
        (hole, identity)
        for region, identity in zip(regions, _as_stored(draft, regions), strict=True)
        for polygon in polygons_of(region.shape)
        for hole in map(shapely.Polygon, polygon.interiors)
        if hole.area <= largest_px2
    ]
    for hole, identity in sorted(holes, key=lambda pair: pair[0].area):  # an outer hole has the last word
        shapes = cut(hole)
        if identity.state is State.PROPOSED:
            draft.clear("model", shapes, snap=SNAP_PX)
        elif identity.claims_tissue:
            draft.clear("person", shapes, lambda other: other == ERASED, snap=SNAP_PX)
            for cell, shape in shapes.items():
                others = [p.shape for p in draft["person", cell] if p.identity.claims_tissue and p.identity != identity]
                shapes[cell] = without(shape, union(other for other in others if not other.covers(shape.buffer(1))))
        draft.add(identity, shapes, snap=SNAP_PX)
        count += 1
    return count


def remove_specks(draft: Draft, picked: Sequence[Picked], *, largest_px2: float) -> int:
    """Returns how many specks went. A proposed speck joins the proposal that it shares the most border with."""
    specks = [
        (polygon, region.identity)
        for region in _targets(draft, picked)
        for polygon in polygons_of(region.shape)
        if polygon.area <= largest_px2
    ]
    for speck, identity in sorted(specks, key=lambda pair: pair[0].area):
        shapes = cut(speck)
        proposed = identity.state is State.PROPOSED
        draft.clear(layer_of(identity), shapes, lambda other: proposed or other == identity, snap=SNAP_PX)  # noqa: B023
        if proposed:
            rim = speck.buffer(1, quad_segs=1)
            beside = [piece for cell in cut(rim) for piece in draft["model", cell]]
            shared = shapely.area(shapely.intersection([piece.shape for piece in beside], rim))
            if shared.any():
                draft.add(beside[np.argmax(shared)].identity, shapes, snap=SNAP_PX)
    return len(specks)
