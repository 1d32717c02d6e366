"""Filling small holes and removing specks. Proposals stay proposals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import shapely

from vicinity_desktop.annotations.content import Picked
from vicinity_desktop.annotations.draft import ERASED, Draft
from vicinity_desktop.annotations.pieces import cells_in, cut
from vicinity_desktop.annotations.regions import Identity, Region, State
from vicinity_desktop.annotations.shapes import SNAP_PX, polygons_of, union, without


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


def _propose(draft: Draft, areas: Iterable[tuple[shapely.Geometry, Identity | None]]) -> None:
    """Give areas that do not overlap to proposals, or to none, with one change for each cell and proposal."""
    gained: dict[Identity | None, list[shapely.Geometry]] = defaultdict(list)
    for area, identity in areas:
        gained[identity].append(area)
    draft.clear("model", cut(union(area for each in gained.values() for area in each)), snap=SNAP_PX)
    for identity, each in gained.items():
        if identity:
            draft.add(identity, cut(union(each)), snap=SNAP_PX)


def fill_holes(draft: Draft, picked: Sequence[Picked], *, largest_px2: float) -> int:
    """Returns how many holes were filled. A person's regions inside a hole stay as they are."""
    regions = _targets(draft, picked)
    holes = [
        (hole, identity)
        for region, identity in zip(regions, _as_stored(draft, regions), strict=True)
        for polygon in polygons_of(region.shape)
        for hole in map(shapely.Polygon, polygon.interiors)
        if hole.area <= largest_px2
    ]
    proposed = [(hole, identity) for hole, identity in holes if identity.state is State.PROPOSED]
    shapes = np.array([hole for hole, _ in proposed], object)
    outer, inner = shapely.STRtree(shapes).query(shapes, "covers")
    nested = set(inner[outer != inner])
    _propose(draft, (pair for index, pair in enumerate(proposed) if index not in nested))
    for hole, identity in holes:
        if identity.state is not State.PROPOSED:
            _fill_own(draft, hole, identity)
    return len(holes)


def _fill_own(draft: Draft, hole: shapely.Polygon, identity: Identity) -> None:
    shapes = cut(hole)
    if identity.claims_tissue:
        draft.clear("person", shapes, lambda other: other == ERASED, snap=SNAP_PX)
        for cell, shape in shapes.items():
            others = [p.shape for p in draft["person", cell] if p.identity.claims_tissue and p.identity != identity]
            shapes[cell] = without(shape, union(other for other in others if not other.covers(shape.buffer(1))))
    draft.add(identity, shapes, snap=SNAP_PX)


def remove_specks(draft: Draft, picked: Sequence[Picked], *, largest_px2: float) -> int:
    """Returns how many specks went. Proposed specks join the proposal that they share the most border with."""
    specks: dict[Identity | None, list[shapely.Polygon]] = defaultdict(list)
    for region in _targets(draft, picked):
        owner = None if region.identity.state is State.PROPOSED else region.identity
        specks[owner] += [polygon for polygon in polygons_of(region.shape) if polygon.area <= largest_px2]
    for owner, polygons in specks.items():
        if owner:
            draft.clear("person", cut(union(polygons)), owner.__eq__, snap=SNAP_PX)
        else:
            _propose(draft, [(cluster, _host(draft, cluster)) for cluster in polygons_of(union(polygons))])
    return sum(map(len, specks.values()))


def _host(draft: Draft, speck: shapely.Polygon) -> Identity | None:
    """By a vote of points just outside the speck."""
    rim = shapely.segmentize(speck.buffer(1, quad_segs=1).exterior, speck.length / 16)
    x, y = shapely.get_coordinates(rim).T
    votes: Counter[Identity] = Counter()
    for cell in cells_in(rim.bounds):
        for piece in draft["model", cell]:
            nearby = shapely.clip_by_rect(piece.shape, x.min() - 1, y.min() - 1, x.max() + 1, y.max() + 1)
            votes[piece.identity] += int(shapely.contains_xy(nearby, x, y).sum())
    return next((identity for identity, count in votes.most_common(1) if count), None)
