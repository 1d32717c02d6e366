"""A model's outlines: tiles as they are traced, and the whole regions that they add up to."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import shapely

from vicinity_desktop.annotations.regions import Identity, Region, State, proposal_id
from vicinity_desktop.annotations.shapes import NOTHING, polygons_of, tidy, union, without, without_straight_vertices

_REGIONS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Tile:
    """All that a model proposes inside `frame`, by class. A tile that is not final will come again."""

    frame: shapely.Geometry
    outlines: dict[str, shapely.Geometry]
    final: bool = True

    def within(self, area: shapely.Geometry) -> "Tile":
        frame = tidy(self.frame & area)
        clipped = {name: tidy(shape & frame) for name, shape in self.outlines.items()}
        return Tile(frame, {name: shape for name, shape in clipped.items() if not shape.is_empty}, self.final)


def join_tiles(tiles: Sequence[Tile], name: str) -> Iterator[shapely.Polygon]:
    """One class's polygons, merged across tiles.

    Holes away from a tile's rim cannot change, and are most of the outline, so they are left out of the merging.
    """
    shells, holes = [], []
    for tile in tiles:
        polygons, rim = polygons_of(tile.outlines.get(name, NOTHING)), tile.frame.boundary
        shapely.prepare(rim)
        at_rim = shapely.intersects(rim, polygons)
        yield from polygons[~at_rim]
        for polygon in polygons[at_rim]:
            rings = shapely.get_rings(polygon)
            inner = ~shapely.intersects(rim, rings)
            inner[0] = False
            shells.append(shapely.Polygon(rings[0], rings[1:][~inner[1:]]) if inner.any() else polygon)
            if inner.any():
                holes.append((polygon.point_on_surface(), rings[inner]))
    merged = polygons_of(shapely.disjoint_subset_union_all(shells))
    del shells
    inside = shapely.STRtree([point for point, _ in holes])
    for polygon in merged:
        own = [ring for number in inside.query(polygon, "contains") for ring in holes[number][1]]
        yield shapely.Polygon(polygon.exterior, [*polygon.interiors, *own]) if own else polygon


def mend_seams(tile: Tile, around: Sequence[Tile], smallest_px2: float) -> Tile:
    """With the specks on its seams given to their surroundings. A tile alone cannot tell a speck from a corner.

    `around` includes the tile itself.
    """
    outlines, frames = dict(tile.outlines), np.array([each.frame for each in around])
    parts_of = cache(lambda number, name: shapely.get_parts(around[number].outlines.get(name, NOTHING)))
    for name in tile.outlines:
        polygons = parts_of(around.index(tile), name)
        for speck in polygons[shapely.area(polygons) < smallest_px2]:
            shapely.prepare(speck)
            near = np.concatenate(
                [parts_of(number, name) for number in np.flatnonzero(shapely.intersects(speck, frames))]
            )
            if shapely.area(near[shapely.intersects(speck, near)]).sum() >= smallest_px2:
                continue
            outlines[name] = without(outlines[name], speck)
            shared = {
                other: (speck.boundary & each.boundary).length for other, each in outlines.items() if not each.is_empty
            }
            if any(shared.values()):
                host = max(shared, key=lambda other: shared[other])
                outlines[host] = union([outlines[host], speck])
    return replace(tile, outlines={name: shape for name, shape in outlines.items() if not shape.is_empty})


def proposed_regions(tiles: Sequence[Tile], *, slide: str, model: str) -> Iterator[Region]:
    """One region for each connected area, a few at a time, since all at once may not fit in memory.

    `slide` is the slide's fingerprint and `model` the model's label.
    """
    for name in {name for tile in tiles for name in tile.outlines}:
        polygons = join_tiles(tiles, name)
        while some := list(itertools.islice(polygons, _REGIONS_AT_ONCE)):
            yield from separate(sheet(name, model), some, slide=slide)


def sheet(class_name: str, model: str) -> Identity:
    """All that one model proposes for one class. It has no id: its connected areas get theirs from `separate`."""
    return Identity(id="", state=State.PROPOSED, class_name=class_name, model=model)


def separate(identity: Identity, polygons: Iterable[shapely.Polygon], *, slide: str) -> list[Region]:
    plain = without_straight_vertices(list(polygons))
    return [
        Region(replace(identity, id=proposal_id(slide, identity.class_name, bounds)), polygon)
        for polygon, bounds in zip(plain, shapely.bounds(plain).tolist(), strict=True)
    ]
