"""Areas that were cut by frames, made whole again.

Frames are merged a few at a time. A ring away from the rim of the merged frame cannot change any more, and is set
aside, so each round handles only a small share of the outline.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.shapes import NOTHING, polygons_of
from vicinity_desktop.workers import in_parallel

Shapes = NDArray[np.object_]
_FRAMES_ACROSS = 3


class _Open(NamedTuple):
    """The polygons that reach a frame's rim, and for each the holes that were taken out of it."""

    frame: shapely.Geometry
    polygons: Shapes
    holes: list[list[shapely.LinearRing]]


def join_frames(framed: Iterable[tuple[shapely.Geometry, shapely.Geometry]]) -> Iterator[shapely.Polygon]:
    """The connected areas of some pairs of frame and area. Frames do not overlap, and each holds its area."""
    parts = []
    for frame, area in framed:
        polygons = shapely.get_parts(area)
        whole, part = _set_aside(frame, polygons, [[] for _ in polygons])
        parts.append(part)
        yield from whole
    side = max((np.ptp(np.reshape(part.frame.bounds, (2, 2)), axis=0).max() for part in parts), default=0)
    while parts := [part for part in parts if len(part.polygons)]:
        side, groups = side * _FRAMES_ACROSS, defaultdict(list)
        corners = shapely.bounds([part.frame for part in parts])[:, :2]
        for place, part in zip(((corners - corners.min(axis=0)) // side).tolist(), parts, strict=True):
            groups[tuple(place)].append(part)
        parts = []
        for whole, part in in_parallel(_merge if len(groups) > 1 else _finish, list(groups.values())):
            parts.append(part)
            yield from whole


def _merge(parts: list[_Open]) -> tuple[Iterator[shapely.Polygon], _Open]:
    return _set_aside(shapely.union_all([part.frame for part in parts]), *_united(parts))


def _finish(parts: list[_Open]) -> tuple[Iterator[shapely.Polygon], _Open]:
    return _set_aside(NOTHING, *_united(parts))


def _united(parts: list[_Open]) -> tuple[Shapes, list[list[shapely.LinearRing]]]:
    polygons, holes = np.concatenate([part.polygons for part in parts]), [own for part in parts for own in part.holes]
    merged = polygons_of(shapely.disjoint_subset_union_all(polygons))
    holed, gathered = np.flatnonzero([len(own) for own in holes]), [list[shapely.LinearRing]() for _ in merged]
    owners, sources = shapely.STRtree(shapely.point_on_surface(polygons[holed])).query(merged, "contains")
    for owner, source in zip(owners, holed[sources], strict=True):
        gathered[owner] += holes[source]
        holes[source].clear()
    return merged, gathered


def _set_aside(
    frame: shapely.Geometry, polygons: Shapes, holes: list[list[shapely.LinearRing]]
) -> tuple[Iterator[shapely.Polygon], _Open]:
    """The polygons that are whole, with their holes put back, and the others."""
    rim = frame.boundary
    shapely.prepare(rim)
    at_rim = shapely.intersects(rim, polygons)
    whole = map(_with_holes, polygons[~at_rim], list(compress(holes, ~at_rim)), strict=True)
    if not at_rim.any():
        return whole, _Open(frame, polygons[:0], [])
    holes = list(compress(holes, at_rim))
    rings, owners = shapely.get_rings(polygons[at_rim], return_index=True)
    inner = (np.diff(owners, prepend=-1) == 0) & ~shapely.intersects(rim, rings)
    for owner, ring in zip(owners[inner].tolist(), rings[inner], strict=True):
        holes[owner].append(ring)
    return whole, _Open(frame, shapely.polygons(rings[~inner], indices=owners[~inner]), holes)


def _with_holes(polygon: shapely.Polygon, holes: list[shapely.LinearRing]) -> shapely.Polygon:
    """Empties `holes`, which the polygon copies."""
    if not holes:
        return polygon
    rings = [*shapely.get_rings(polygon), *holes]
    holes.clear()
    return shapely.polygons(rings[0], rings[1:])
