"""A slide's annotations at one moment. Nothing here changes, so any thread may read it.

A person's regions and a model's proposals are kept in separate layers, and the proposals are shown wherever no
person has decided. So a model run cannot harm a person's work, and undoing an edit cannot bring back old proposals.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import shapely

from vicinity_desktop.annotations.classes import UNCLASSIFIED_COLOR, TissueClass
from vicinity_desktop.annotations.pieces import cell_at, cell_box, cells_in, cut, join
from vicinity_desktop.annotations.proposals import separate
from vicinity_desktop.annotations.regions import Identity, Region, State, proposal_id
from vicinity_desktop.annotations.shapes import NOTHING, SNAP_PX, polygons_of, tidy, union, without
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Box, Color

Pieces = tuple[Region, ...]


@dataclass(frozen=True, eq=False)
class CellContent:
    person: Pieces = ()
    model: Pieces = ()

    @cached_property
    def shown(self) -> Pieces:
        """What is left of the proposals, then the person's regions."""
        proposals = list(self.model)
        if proposals and (claims := [piece.shape for piece in self.person if piece.identity.claims_tissue]):
            hit, by = shapely.STRtree(claims).query([piece.shape for piece in proposals])
            claimed = union([claims[index] for index in sorted(set(by))], snap=SNAP_PX) if len(hit) else NOTHING
            for index in set(hit):
                rest = without(proposals[index].shape, claimed, snap=SNAP_PX)
                proposals[index] = Region(proposals[index].identity, rest)
            proposals = [piece for piece in proposals if not piece.shape.is_empty]
        return (*proposals, *(piece for piece in self.person if piece.identity.state is not State.ERASED))

    @cached_property
    def areas_px2(self) -> Counter[tuple[str | None, bool]]:
        """By class, and by whether a person decided. Overlapping regions of one class count once."""
        shapes = defaultdict(list)
        for piece in self.shown:
            shapes[piece.identity.class_name, piece.identity.state is not State.PROPOSED].append(piece.shape)
        # Proposals do not overlap, unless one was duplicated elsewhere and imported.
        return Counter(
            {
                key: union(each).area if key[1] else sum({(s.bounds, s.area): s.area for s in each}.values())
                for key, each in shapes.items()
            }
        )


EMPTY_CELL = CellContent()


@dataclass(frozen=True, eq=False)
class Picked:
    """One region, still in pieces. `seed` is a point in it, by which a proposal is found again after a change."""

    identity: Identity
    pieces: Mapping[Cell, shapely.Geometry]
    seed: tuple[float, float]
    within: Box | None = None
    """It is only the part of a proposal that lies in this rectangle."""

    @cached_property
    def shape(self) -> shapely.Geometry:
        return join(self.pieces.values())

    @property
    def area_px2(self) -> float:
        return float(shapely.area(list(self.pieces.values())).sum())


@dataclass(frozen=True, eq=False)
class Content:
    slide: str
    """The slide's fingerprint."""
    cells: Mapping[Cell, CellContent] = field(default_factory=dict)
    marks: Pieces = ()
    """Points and lines."""
    classes: tuple[TissueClass, ...] = ()

    def color_of(self, identity: Identity) -> Color:
        return identity.color or self._class_colors.get(identity.class_name, UNCLASSIFIED_COLOR)

    @cached_property
    def _class_colors(self) -> dict[str | None, Color]:
        return {tissue.name: tissue.color for tissue in self.classes}

    def at(self, cell: Cell) -> CellContent:
        return self.cells.get(cell, EMPTY_CELL)

    def occupied_cells(self, box: Box) -> list[Cell]:
        (left, top), (right, bottom) = cell_at(*box[:2]), cell_at(*box[2:])
        if (right - left + 1) * (bottom - top + 1) < len(self.cells):
            return [cell for cell in cells_in(box) if cell in self.cells]
        return [cell for cell in self.cells if left <= cell[0] <= right and top <= cell[1] <= bottom]

    def class_names_in_use(self) -> set[str | None]:
        pieces = (piece for content in self.cells.values() for piece in content.person + content.model)
        return {piece.identity.class_name for piece in (*pieces, *self.marks)}

    def regions(self) -> list[Region]:
        """Every region that is shown, whole."""
        return self.joined(piece for content in self.cells.values() for piece in content.shown) + list(self.marks)

    def decisions(self) -> list[Region]:
        """The areas that a person drew or accepted, whole."""
        pieces = (piece for content in self.cells.values() for piece in content.person)
        return self.joined(piece for piece in pieces if piece.identity.state is not State.ERASED)

    def joined(self, pieces: Iterable[Region]) -> list[Region]:
        shapes = defaultdict(list)
        for piece in pieces:
            shapes[piece.identity].append(piece.shape)
        regions: list[Region] = []
        for identity, parts in shapes.items():
            whole = join(parts)
            regions += (
                [Region(identity, whole)] if identity.id else separate(identity, polygons_of(whole), slide=self.slide)
            )
        return regions

    def areas_px2(self) -> Counter[tuple[str | None, bool]]:
        total: Counter[tuple[str | None, bool]] = Counter()
        for content in self.cells.values():
            total.update(content.areas_px2)
        return total

    def pieces_at(self, x: float, y: float) -> list[Region]:
        """What is shown at a point, the smallest first, since a region inside another is the one meant."""
        found = [piece for piece in self.at(cell_at(x, y)).shown if shapely.intersects_xy(piece.shape, x, y)]
        return sorted(
            found, key=lambda p: (p.identity.state is not State.PROPOSED and not p.identity.claims_tissue, p.shape.area)
        )

    def pick(
        self, x: float, y: float, *, hidden: frozenset[str | None] = frozenset(), reach_px: float = 0
    ) -> Picked | None:
        """The region at a point. Points and lines are hit within `reach_px`."""
        point = shapely.Point(x, y)
        for mark in self.marks:
            if mark.identity.class_name not in hidden and mark.shape.distance(point) <= reach_px:
                return Picked(mark.identity, {}, (x, y))
        for piece in self.pieces_at(x, y):
            if piece.identity.class_name not in hidden:
                return self.find(piece.identity.id, (x, y)) if piece.identity.id else self._flood(piece, point)
        return None

    def pick_proposal_within(self, seed: tuple[float, float], box: Box) -> Picked | None:
        """The connected part of the proposal at a point that lies inside a rectangle."""
        found = next((piece for piece in self.pieces_at(*seed) if piece.identity.state is State.PROPOSED), None)
        if found is None:
            return None
        frame = shapely.box(*box)
        pieces = (p for cell in self.occupied_cells(box) for p in self.at(cell).shown if p.identity == found.identity)
        for part in polygons_of(join([tidy(piece.shape & frame) for piece in pieces])):
            if shapely.intersects_xy(part, *seed):
                region_id = proposal_id(self.slide, found.identity.class_name, part.bounds)
                return Picked(replace(found.identity, id=region_id), cut(part), seed, box)
        return None

    def find(self, region_id: str, seed: tuple[float, float]) -> Picked | None:
        """The region with an id of its own."""
        found = {
            cell: piece
            for cell, content in self.cells.items()
            if any(piece.identity.id == region_id for piece in content.person + content.model)
            for piece in content.shown
            if piece.identity.id == region_id
        }
        for piece in found.values():
            return Picked(piece.identity, {cell: each.shape for cell, each in found.items()}, seed)
        return next((Picked(mark.identity, {}, seed) for mark in self.marks if mark.identity.id == region_id), None)

    def pick_again(self, picked: Picked) -> Picked | None:
        """The same region as it is now, or None if it is gone."""
        found = self.find(picked.identity.id, picked.seed)
        if found is None and picked.identity.state is State.PROPOSED:
            found = self.pick_proposal_within(picked.seed, picked.within) if picked.within else self.pick(*picked.seed)
            same = (
                found
                and found.identity.state is State.PROPOSED
                and found.identity.class_name == picked.identity.class_name
            )
            return found if same else None
        return found

    def _flood(self, start: Region, point: shapely.Point) -> Picked:
        """The connected area of a sheet of proposals around a point."""
        unreached: dict[Cell, list[shapely.Polygon]] = {}
        reached = defaultdict(list)

        def take(cell: Cell, contact: shapely.Geometry, dimension: int) -> list[tuple[Cell, shapely.Polygon]]:
            if cell not in unreached:
                unreached[cell] = list(
                    polygons_of([p.shape for p in self.at(cell).shown if p.identity == start.identity])
                )
            near = [polygon for polygon in unreached[cell] if polygon.intersects(contact)]
            taken = [p for p in near if shapely.get_dimensions(p & contact) >= dimension][: None if dimension else 1]
            unreached[cell] = [polygon for polygon in unreached[cell] if not any(polygon is each for each in taken)]
            return [(cell, polygon) for polygon in taken]

        frontier = take(cell_at(point.x, point.y), point, 0)
        while frontier:
            (col, row), polygon = frontier.pop()
            reached[col, row].append(polygon)
            beside = (col - 1, row), (col, row - 1), (col + 1, row), (col, row + 1)
            for cell, side, edge in zip(beside, polygon.bounds, cell_box((col, row)), strict=True):
                if side == edge:
                    frontier += take(cell, polygon, 1)
        pieces = {cell: tidy(polygons) for cell, polygons in reached.items()}
        region_id = proposal_id(
            self.slide, start.identity.class_name, shapely.total_bounds(list(pieces.values())).tolist()
        )
        return Picked(replace(start.identity, id=region_id), pieces, (point.x, point.y))
