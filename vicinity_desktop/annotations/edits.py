"""What a person can do to annotations. Each function fills a `Draft`; `Document.edit` stores it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
import shapely.ops

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.annotations.content import Picked
from vicinity_desktop.annotations.draft import ERASED, Draft, Shapes
from vicinity_desktop.annotations.pieces import cell_at, cut, cut_around
from vicinity_desktop.annotations.proposals import sheet
from vicinity_desktop.annotations.regions import Identity, Region, State, new_id
from vicinity_desktop.annotations.shapes import NOTHING, SNAP_PX, on_whole_pixels, polygons_of, tidy, union, without
from vicinity_desktop.annotations.store import MARKS
from vicinity_desktop.annotations.vertices import extent_of_change
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Box, Color

Hidden = frozenset[str | None]
"""Classes that are not shown. A person's regions in them are spared, since the harm could not be seen."""
NONE_HIDDEN: Hidden = frozenset()


def paint(
    draft: Draft,
    shape: shapely.Geometry,
    tissue: TissueClass | None,
    *,
    extend: bool = False,
    into: Identity | None = None,
    hidden: Hidden = NONE_HIDDEN,
) -> str | None:
    """Draw an area, taking it from its neighbours. Returns the region's id.

    It is added to `into`, or with `extend` to a person's region of the same class that it touches.
    """
    shapes = cut(on_whole_pixels(shape))
    if not shapes:
        return None
    identity = Identity(id=new_id(), state=State.DRAWN, class_name=tissue.name if tissue else None)
    if tissue:
        draft.add_classes([tissue])
    touched = (
        piece.identity
        for cell, part in shapes.items()
        for piece in reversed(draft["person", cell])
        if extend
        and piece.identity.id
        and piece.identity.class_name == identity.class_name
        and piece.shape.intersects(part)
    )
    identity = into or next(touched, identity)
    _claim(draft, identity, shapes, hidden)
    draft.add(identity, shapes)
    return identity.id


def _claim(draft: Draft, identity: Identity, shapes: Shapes, hidden: Hidden) -> None:
    if identity.claims_tissue:
        draft.clear("person", shapes, lambda other: other != identity and _gives_way(other, hidden))


def _gives_way(identity: Identity, hidden: Hidden) -> bool:
    return identity == ERASED or (identity.claims_tissue and identity.class_name not in hidden)


def erase(
    draft: Draft, shape: shapely.Geometry, *, selected: Identity | None = None, hidden: Hidden = NONE_HIDDEN
) -> None:
    """Clear an area for good: the model will not propose there. If a mere marker is selected, only it is cut."""
    shapes = cut(on_whole_pixels(shape))
    if selected and selected.state is not State.PROPOSED and not selected.claims_tissue:
        draft.clear("person", shapes, lambda other: other == selected)
    else:
        draft.clear("person", shapes, lambda other: other != ERASED and _gives_way(other, hidden))
        draft.add(ERASED, shapes)


def propose(draft: Draft, shape: shapely.Geometry, tissue: TissueClass, model: str) -> None:
    """An area becomes a proposal, in place of those that were there."""
    shapes = cut(on_whole_pixels(shape))
    draft.add_classes([tissue])
    draft.clear("model", shapes, snap=SNAP_PX)
    draft.add(sheet(tissue.name, model), shapes)


def restore_erased(draft: Draft, box: Box) -> None:
    """Let the model propose again wherever a person erased within a rectangle."""
    cells = set(draft.before.occupied_cells(box))
    shapes = {cell: shape for cell, shape in cut(shapely.box(*box)).items() if cell in cells}
    draft.clear("person", shapes, lambda other: other == ERASED)


def _current(draft: Draft, picked: Sequence[Picked]) -> list[Picked]:
    """A selection is made earlier than the edit that uses it, and regions may have changed in between."""
    return list({found.identity.id: found for each in picked if (found := draft.before.pick_again(each))}.values())


def _own(draft: Draft, picked: Picked, identity: Identity) -> Picked:
    """Make a region the person's, under a new identity."""
    if identity.state is State.PROPOSED:
        identity = replace(identity, state=State.ACCEPTED)
        if identity.id in _ids_of_person(draft):
            identity = replace(identity, id=new_id())
    if picked.pieces:
        if picked.identity.state is not State.PROPOSED:
            draft.remove(picked)
        draft.add(identity, picked.pieces, snap=SNAP_PX)
    else:
        draft[MARKS] = [Region(identity, m.shape) if m.identity == picked.identity else m for m in draft[MARKS]]
    return Picked(identity, picked.pieces, picked.seed)


def _ids_of_person(draft: Draft) -> set[str]:
    return {piece.identity.id for content in draft.before.cells.values() for piece in content.person}


def accept(draft: Draft, picked: Sequence[Picked]) -> None:
    for each in _current(draft, picked):
        if each.identity.state is State.PROPOSED:
            _own(draft, each, each.identity)


def accept_within(draft: Draft, box: Box, *, hidden: Hidden = NONE_HIDDEN) -> int:
    """Accept the proposals inside a rectangle, and no more of them. Returns how many regions that made."""
    left, top, right, bottom = map(round, box)
    view = shapely.box(left, top, right, bottom)
    pieces = [
        Region(
            replace(piece.identity, id=""),
            piece.shape if view.contains(piece.shape.envelope) else tidy(piece.shape & view),
        )
        for cell in draft.before.occupied_cells(view.bounds)
        for piece in draft.before.at(cell).shown
        if piece.identity.state is State.PROPOSED and piece.identity.class_name not in hidden
    ]
    regions, taken = draft.before.joined(pieces), _ids_of_person(draft)
    accepted = []
    for region in regions:
        region_id = new_id() if region.identity.id in taken else region.identity.id
        taken.add(region_id)
        accepted.append((replace(region.identity, id=region_id, state=State.ACCEPTED), cut(region.shape)))
    draft.add_new(accepted)
    return len(regions)


def reclassify(draft: Draft, picked: Sequence[Picked], tissue: TissueClass | None) -> None:
    """Giving a proposal a class is a decision, so it is accepted."""
    if tissue:
        draft.add_classes([tissue])
    for each in _current(draft, picked):
        owned = _own(draft, each, replace(each.identity, class_name=tissue.name if tissue else None, color=None))
        if not owned.identity.claims_tissue and (each.identity.claims_tissue or each.identity.state is State.PROPOSED):
            draft.hide_proposals(each.pieces)


def rename(draft: Draft, picked: Picked, name: str) -> None:
    for each in _current(draft, [picked]):
        _own(draft, each, replace(each.identity, name=name.strip() or None))


def delete(draft: Draft, picked: Sequence[Picked]) -> None:
    """The area is left empty: what the model proposed there does not come back."""
    for each in _current(draft, picked):
        if each.identity.state is State.PROPOSED:
            draft.add(ERASED, each.pieces, snap=SNAP_PX)
        else:
            draft.remove(each)
            if each.identity.claims_tissue:
                draft.hide_proposals(each.pieces)


def merge(draft: Draft, picked: Sequence[Picked]) -> None:
    """All take the name and class of the first."""
    areas = [each for each in _current(draft, picked) if each.pieces]
    if len(areas) > 1:
        first = _own(draft, areas[0], areas[0].identity)
        for other in areas[1:]:
            _own(draft, other, first.identity)


def split(draft: Draft, line: shapely.LineString, picked: Sequence[Picked], *, hidden: Hidden = NONE_HIDDEN) -> int:
    """Cut the picked regions, or else all that the line passes right through. Returns how many were cut.

    The parts of a proposal remain proposals, so that each can be judged alone.
    """
    line = shapely.transform(line, lambda points: points.round())
    count = 0
    for each in _current(draft, picked) or _crossed(draft, line, hidden):
        polygons = polygons_of(each.shape)
        cuts = [
            sorted(polygons_of(shapely.ops.split(polygon, line)), key=lambda part: -part.area) for polygon in polygons
        ]
        if all(len(parts) < 2 for parts in cuts):
            continue
        count += 1
        if each.identity.state is State.PROPOSED:
            draft.clear("model", each.pieces, snap=SNAP_PX)
        else:
            draft.remove(each)
        draft.add(each.identity, cut(tidy([parts[0] for parts in cuts])))
        for part in (part for parts in cuts for part in parts[1:]):
            draft.add(replace(each.identity, id=new_id(), measurements=()), cut(part))
    return count


def _crossed(draft: Draft, line: shapely.LineString, hidden: Hidden) -> list[Picked]:
    found: list[Picked] = []
    for cell in draft.before.occupied_cells(line.bounds):
        for piece in draft.before.at(cell).shown:
            for stretch in shapely.get_parts(line & piece.shape):
                if stretch.length:
                    point = stretch.interpolate(0.5, normalized=True)
                    known = any(cell in each.pieces and each.pieces[cell].intersects(point) for each in found)
                    if not known and (picked := draft.before.pick(point.x, point.y, hidden=hidden)):
                        found.append(picked)
    return found


def reshape(draft: Draft, picked: Picked, shape: shapely.Geometry, *, hidden: Hidden = NONE_HIDDEN) -> None:
    """Give a region a new outline, as after moving a vertex. A proposal is accepted by that."""
    box = extent_of_change(picked.shape, shape)
    before, after = (cut_around(each, box) if box else {} for each in (picked.shape, shape))
    gained, lost = _beyond(after, before), _beyond(before, after)
    changed = gained.keys() | lost.keys() | _cells_of_other_vertices(before, after)
    for each in _current(draft, [picked]):
        owned = _own(draft, each, each.identity) if each.identity.state is State.PROPOSED else each
        for cell in changed:
            now = each.pieces.get(cell, NOTHING)
            if now.equals_exact(picked.pieces.get(cell, NOTHING), 0):
                part = after.get(cell, NOTHING)
            else:  # it has changed under the hand that dragged it, and only the difference applies
                part = without(union([now, gained.get(cell, NOTHING)]), lost.get(cell, NOTHING))
            draft.remove(Picked(owned.identity, {cell: now}, each.seed))
            draft.add(owned.identity, {cell: part})
        _claim(draft, owned.identity, gained, hidden)
        if owned.identity.claims_tissue:
            draft.hide_proposals(lost)


def _beyond(first: Shapes, second: Shapes) -> Shapes:
    rest = {cell: tidy(shapely.difference(part, second.get(cell, NOTHING))) for cell, part in first.items()}
    return {cell: part for cell, part in rest.items() if not part.is_empty}


def _cells_of_other_vertices(first: Shapes, second: Shapes) -> set[Cell]:
    """A vertex on a straight edge changes no area, but must be stored all the same."""
    differing = np.setxor1d(*(shapely.get_coordinates([*each.values()]) @ (1, 1j) for each in (first, second)))
    return {cell_at(point.real, point.imag) for point in differing} & (first.keys() | second.keys())


def recolor_class(draft: Draft, name: str, color: Color) -> None:
    draft.set_classes(TissueClass(name, color) if tissue.name == name else tissue for tissue in draft.classes)


def rename_class(draft: Draft, old: str, new: str) -> None:
    """Renaming to a class that exists merges the two."""
    if old == new:
        return
    merging = any(tissue.name == new for tissue in draft.classes)
    draft.set_classes(
        replace(t, name=new) if t.name == old else t for t in draft.classes if t.name != old or not merging
    )
    draft.change_identities(lambda each: replace(each, class_name=new) if each.class_name == old else each)


def remove_class(draft: Draft, name: str) -> None:
    """A person's regions of that class stay, unclassified. Its proposals go."""

    def change(identity: Identity) -> Identity | None:
        if identity.class_name != name:
            return identity
        return None if identity.state is State.PROPOSED else replace(identity, class_name=None)

    draft.set_classes(tissue for tissue in draft.classes if tissue.name != name)
    draft.change_identities(change)
