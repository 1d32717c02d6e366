"""A model's outlines: tiles as they are traced, and the whole regions that they add up to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import imagecodecs
import numpy as np
import shapely

from vicinity_desktop.annotations.joining import join_frames
from vicinity_desktop.annotations.regions import Identity, Region, State, proposal_id
from vicinity_desktop.annotations.shapes import NOTHING, portions, tidy, union, without, without_straight_vertices
from vicinity_desktop.workers import in_parallel


class _Packed(Mapping[str, shapely.Geometry]):
    def __init__(self, outlines: Mapping[str, shapely.Geometry]) -> None:
        self._wkb = {name: imagecodecs.zstd_encode(shape.wkb, level=1) for name, shape in outlines.items()}

    def __getitem__(self, name: str) -> shapely.Geometry:
        return shapely.from_wkb(imagecodecs.zstd_decode(self._wkb[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._wkb

    def __iter__(self) -> Iterator[str]:
        return iter(self._wkb)

    def __len__(self) -> int:
        return len(self._wkb)


@dataclass(frozen=True, eq=False)
class Tile:
    """All that a model proposes inside `frame`, by class. A tile that is not final will come again."""

    frame: shapely.Geometry
    outlines: Mapping[str, shapely.Geometry]
    final: bool = True

    def within(self, area: shapely.Geometry) -> Tile:
        frame = tidy(self.frame & area)
        clipped = {name: tidy(shape & frame) for name, shape in self.outlines.items()}
        return Tile(frame, {name: shape for name, shape in clipped.items() if not shape.is_empty}, self.final)


class Finals:
    """The final tiles of a run, kept compressed. Each use of an outline unpacks it."""

    def __init__(self) -> None:
        self._tiles: dict[tuple[float, ...], Tile] = {}

    def add(self, tile: Tile) -> None:
        if tile.final and not tile.frame.is_empty:
            self._tiles[tile.frame.bounds] = replace(tile, outlines=_Packed(tile.outlines))

    def row_by_row(self) -> list[Tile]:
        return [self._tiles[bounds] for bounds in sorted(self._tiles, key=lambda bounds: bounds[1::-1])]


def join_tiles(tiles: Sequence[Tile], name: str) -> Iterator[shapely.Polygon]:
    """One class's polygons, merged across tiles."""
    return join_frames((tile.frame, tile.outlines[name]) for tile in tiles if name in tile.outlines)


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
        yield from separate(sheet(name, model), join_tiles(tiles, name), slide=slide)


def sheet(class_name: str, model: str) -> Identity:
    """All that one model proposes for one class. It has no id: its connected areas get theirs from `separate`."""
    return Identity(id="", state=State.PROPOSED, class_name=class_name, model=model)


def separate(identity: Identity, polygons: Iterable[shapely.Polygon], *, slide: str) -> Iterator[Region]:
    for plain in in_parallel(without_straight_vertices, portions(polygons, lambda polygon: polygon)):
        for polygon, bounds in zip(plain, shapely.bounds(plain).tolist(), strict=True):
            yield Region(replace(identity, id=proposal_id(slide, identity.class_name, bounds)), polygon)
