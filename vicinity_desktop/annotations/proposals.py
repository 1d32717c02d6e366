"""A model's outlines: tiles as they are traced, and the whole regions that they add up to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from vicinity_desktop.annotations.regions import Identity, Region, State, proposal_id
from vicinity_desktop.annotations.shapes import polygons_of, tidy, without_straight_vertices
from vicinity_desktop.workers import in_parallel


@dataclass(frozen=True)
class Tile:
    """All that a model proposes inside `frame`, by class. A tile that is not final will come again."""

    frame: shapely.Geometry
    outlines: dict[str, shapely.Geometry]
    final: bool = True

    def within(self, area: shapely.Geometry) -> "Tile":
        frame = tidy(self.frame & area)
        clipped = {name: tidy(shape & frame) for name, shape in self.outlines.items()}
        return Tile(frame, {name: shape for name, shape in clipped.items() if not shape.is_empty}, self.final)


def join_tiles(tiles: Iterable[Tile]) -> dict[str, list[shapely.Polygon]]:
    """Each class's polygons, merged across tiles."""
    whole: dict[str, list[shapely.Polygon]] = defaultdict(list)
    cut: dict[str, list[shapely.Polygon]] = defaultdict(list)
    for tile in tiles:
        rim = tile.frame.boundary
        shapely.prepare(rim)
        for name, shape in tile.outlines.items():
            polygons = polygons_of(shape)
            at_rim = shapely.intersects(rim, polygons)
            whole[name] += list(polygons[~at_rim])
            cut[name] += list(polygons[at_rim])
    merged = in_parallel(shapely.disjoint_subset_union_all, list(cut.values()))
    return {name: [*whole[name], *polygons_of(shape)] for name, shape in zip(cut, merged, strict=True)}


def mend_seams(tiles: Sequence[Tile], smallest_px2: float) -> list[Tile]:
    """The tiles that change once specks on their seams join their surroundings. A tile alone cannot tell a speck."""
    parts = [
        (number, name, polygon)
        for number, tile in enumerate(tiles)
        for name, shape in tile.outlines.items()
        for polygon in shapely.get_parts(shape)
    ]
    if not parts:
        return []
    numbers, names, polygons = (np.array(column, object) for column in zip(*parts, strict=True))
    sizes = shapely.area(polygons)
    small = np.flatnonzero(sizes < smallest_px2)
    others, touching = shapely.STRtree(polygons[small]).query(polygons, "intersects")
    same = names[others] == names[small[touching]]
    is_speck = np.bincount(touching[same], sizes[others[same]], len(small)) < smallest_px2
    mended: dict[int, dict[str, shapely.Geometry]] = {}
    for speck in small[is_speck]:
        outlines = mended.setdefault(numbers[speck], dict(tiles[numbers[speck]].outlines))
        outlines[names[speck]] = tidy(outlines[names[speck]] - polygons[speck])
        shared = {name: (polygons[speck].boundary & shape.boundary).length for name, shape in outlines.items()}
        if shared[host := max(shared, key=lambda name: shared[name])]:
            outlines[host] = tidy(outlines[host] | polygons[speck])
    return [
        replace(tiles[number], outlines={name: shape for name, shape in outlines.items() if not shape.is_empty})
        for number, outlines in mended.items()
    ]


def proposed_regions(tiles: Iterable[Tile], *, slide: str, model: str) -> list[Region]:
    """One region for each connected area. `slide` is the slide's fingerprint and `model` the model's label."""
    return [
        region
        for name, polygons in join_tiles(tiles).items()
        for region in separate(sheet(name, model), polygons, slide=slide)
    ]


def sheet(class_name: str, model: str) -> Identity:
    """All that one model proposes for one class. It has no id: its connected areas get theirs from `separate`."""
    return Identity(id="", state=State.PROPOSED, class_name=class_name, model=model)


def separate(identity: Identity, polygons: Iterable[shapely.Polygon], *, slide: str) -> list[Region]:
    plain = without_straight_vertices(list(polygons))
    return [
        Region(replace(identity, id=proposal_id(slide, identity.class_name, bounds)), polygon)
        for polygon, bounds in zip(plain, shapely.bounds(plain).tolist(), strict=True)
    ]
