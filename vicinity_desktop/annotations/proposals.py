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
    shells, holes, anchors = [], [], []
    for tile in tiles:
        polygons, rim = polygons_of(tile.outlines.get(name, NOTHING)), tile.frame.boundary
        shapely.prepare(rim)
        at_rim = shapely.intersects(rim, polygons)
        yield from polygons[~at_rim]
        if at_rim.any():
            rings, owners = shapely.get_rings(polygons[at_rim], return_index=True)
            inner = (np.diff(owners, prepend=-1) == 0) & ~shapely.intersects(rim, rings)
            shells += list(shapely.polygons(rings[~inner], indices=owners[~inner]))
            holed, counts = np.unique(owners[inner], return_counts=True)
            anchors += list(shapely.point_on_surface(polygons[at_rim][holed]))
            holes += np.split(rings[inner], counts.cumsum())[:-1]
    merged = polygons_of(shapely.disjoint_subset_union_all(shells))
    del shells
    owners, numbers = shapely.STRtree(anchors).query(merged, "contains")
    for polygon, own in zip(merged, np.split(numbers, np.searchsorted(owners, range(1, len(merged)))), strict=False):
        yield (
            shapely.polygons(
                polygon.exterior, np.concatenate([shapely.get_rings(polygon)[1:], *(holes[each] for each in own)])
            )
            if len(own)
            else polygon
        )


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
