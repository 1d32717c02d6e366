"""A change being put together: the few operations from which every edit is made."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import shapely

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.annotations.content import CellContent, Content, Picked, Pieces
from vicinity_desktop.annotations.regions import Identity, Region, State
from vicinity_desktop.annotations.shapes import tidy, union, without
from vicinity_desktop.annotations.store import MARKS, Key, Layer
from vicinity_desktop.slides.grid import Cell

Shapes = Mapping[Cell, shapely.Geometry]
ERASED = Identity(id="", state=State.ERASED)


def layer_of(identity: Identity) -> Layer:
    return "model" if identity.state is State.PROPOSED else "person"


def pieces_in(content: Content, key: Key) -> Pieces:
    layer, cell = key
    return content.marks if key == MARKS else content.at(cell).model if layer == "model" else content.at(cell).person


def with_changes(content: Content, cells: Mapping[Key, Pieces], settings: Mapping[str, Any]) -> Content:
    changed = dict(content.cells)
    for (layer, cell), pieces in cells.items():
        if layer != "marks":
            changed[cell] = replace(changed.get(cell, CellContent()), **{layer: pieces})
    classes = content.classes
    if "classes" in settings:
        classes = tuple(TissueClass(name, tuple(color)) for name, color in settings["classes"])
    return Content(content.slide, changed, cells.get(MARKS, content.marks), classes)


def classes_setting(classes: Iterable[TissueClass]) -> list[Any]:
    return [[tissue.name, list(tissue.color)] for tissue in classes]


class Draft:
    """`before` is the content that the edit started from; `cells` and `settings` are what it has changed."""

    def __init__(self, before: Content) -> None:
        self.before = before
        self.cells: dict[Key, Pieces] = {}
        self.settings: dict[str, Any] = {}
        self.classes = before.classes

    def __getitem__(self, key: Key) -> Pieces:
        return self.cells[key] if key in self.cells else pieces_in(self.before, key)

    def __setitem__(self, key: Key, pieces: Iterable[Region]) -> None:
        kept = tuple(piece for piece in pieces if not piece.shape.is_empty)
        if kept != self[key]:
            self.cells[key] = kept

    def set_classes(self, classes: Iterable[TissueClass]) -> None:
        if (classes := tuple(classes)) != self.classes:
            self.classes = classes
            self.settings["classes"] = classes_setting(classes)

    def add_classes(self, classes: Iterable[TissueClass]) -> None:
        """A class that is already there keeps its colour, as in QuPath."""
        known = {tissue.name: tissue for tissue in self.classes}
        self.set_classes(({tissue.name: tissue for tissue in (*self.classes, *classes)} | known).values())

    def add(self, identity: Identity, shapes: Shapes, *, snap: float | None = None) -> None:
        """Add to a region, which need not exist yet."""
        for cell, shape in shapes.items():
            key = layer_of(identity), cell
            own = [piece.shape for piece in self[key] if piece.identity == identity]
            others = (piece for piece in self[key] if piece.identity != identity)
            self[key] = (*others, Region(identity, union([*own, shape], snap=snap)))

    def add_new(self, regions: Iterable[tuple[Identity, Shapes]]) -> None:
        """Add many regions that do not exist yet, at a cost that is linear in their number."""
        added: dict[Key, list[Region]] = {}
        for identity, shapes in regions:
            for cell, shape in shapes.items():
                added.setdefault((layer_of(identity), cell), []).append(Region(identity, shape))
        for key, pieces in added.items():
            self[key] = (*self[key], *pieces)

    def clear(
        self,
        layer: Layer,
        shapes: Shapes,
        among: Callable[[Identity], bool] = lambda _: True,
        *,
        snap: float | None = None,
    ) -> None:
        """Take an area from the regions of a layer."""

        def rest(piece: Region, shape: shapely.Geometry) -> Region:
            left = without(piece.shape, shape, snap=snap) if among(piece.identity) else piece.shape
            return piece if left is piece.shape else Region(piece.identity, left)

        for cell, shape in shapes.items():
            self[layer, cell] = [rest(piece, shape) for piece in self[layer, cell]]

    def remove(self, picked: Picked) -> None:
        """Drop a region that has an id of its own."""
        keys = [(layer_of(picked.identity), cell) for cell in picked.pieces] or [MARKS]
        for key in keys:
            self[key] = [piece for piece in self[key] if piece.identity.id != picked.identity.id]

    def hide_proposals(self, shapes: Shapes) -> None:
        """Mark as erased the part of an area where something is proposed."""
        for cell, shape in shapes.items():
            if proposed := [piece.shape for piece in self["model", cell] if piece.shape.intersects(shape)]:
                self.add(ERASED, {cell: tidy(shape & union(proposed))})

    def change_identities(self, change: Callable[[Identity], Identity | None]) -> None:
        """Rewrite every region's identity; None drops the region. Pieces that come to share one are merged."""
        layers: tuple[Layer, ...] = ("person", "model")
        for key in [MARKS, *((layer, cell) for cell in self.before.cells for layer in layers)]:
            changed = [(change(piece.identity), piece) for piece in self[key]]
            if any(identity != piece.identity for identity, piece in changed):
                shapes: dict[Identity, list[shapely.Geometry]] = {}
                for identity, piece in changed:
                    if identity:
                        shapes.setdefault(identity, []).append(piece.shape)
                self[key] = [Region(identity, union(parts)) for identity, parts in shapes.items()]
