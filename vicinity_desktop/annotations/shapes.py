"""Small operations on areas that always give valid areas back.

For a large area call shapely's functions. Its methods and operators hold the interpreter lock, and stall the window.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

NOTHING = shapely.Polygon()
SNAP_PX = 1 / 256
"""The precision of overlays between outlines that run along each other, which would otherwise leave spikes."""
_HAIR_PX = 1e-3
_PORTION_SHAPES, _PORTION_VERTICES = 256, 50_000


def _is_broad(shapes: Any) -> Any:
    return shapely.area(shapes) > _HAIR_PX * shapely.length(shapes)


def polygons_of(shapes: Any) -> NDArray[np.object_]:
    """The polygons in a geometry or in several, without the slivers that floating-point cuts leave."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return np.asarray(parts[_is_broad(parts)])


def area_of(polygons: NDArray[np.object_]) -> shapely.Geometry:
    """Polygons that do not overlap, as one geometry."""
    return NOTHING if not len(polygons) else polygons[0] if len(polygons) == 1 else shapely.multipolygons(polygons)


def tidy(shape: shapely.Geometry) -> shapely.Geometry:
    if isinstance(shape, shapely.Polygon):
        return shape if _is_broad(shape) else NOTHING
    return area_of(polygons_of(shape))


def repaired(shape: shapely.Geometry) -> shapely.Geometry:
    """A valid area. A loop drawn twice over stays filled, and overlapping parts merge."""
    return tidy(
        shape if shapely.is_valid(shape) else shapely.make_valid(shape, method="structure", keep_collapsed=False)
    )


def union(shapes: Iterable[shapely.Geometry], *, snap: float | None = None) -> shapely.Geometry:
    shapes = [shape for shape in shapes if not shape.is_empty]
    if len(shapes) == 1:
        return shapes[0]
    if snap or not 2 <= len(shapes) <= 9:
        return tidy(shapely.union_all(shapes, grid_size=snap))
    # Of a few shapes with many parts each, most parts are far from the other shapes, and stay as they are.
    parts, owners = shapely.get_parts(shapes, return_index=True)
    own, others = shapely.bounds(parts)[:, None], shapely.bounds(shapes)
    near = ((own[..., :2] <= others[:, 2:]) & (own[..., 2:] >= others[:, :2])).all(axis=-1)
    near[np.arange(len(parts)), owners] = False
    meeting = [area_of(parts[near.any(axis=1) & (owners == number)]) for number in range(len(shapes))]
    return tidy([*parts[~near.any(axis=1)], reduce(shapely.union, sorted(meeting, key=shapely.get_num_coordinates))])


def without(shape: shapely.Geometry, removed: shapely.Geometry, *, snap: float | None = None) -> shapely.Geometry:
    """The difference of two areas. It is `shape` itself if they do not overlap."""
    polygons = shapely.get_parts(shape)
    hit = shapely.intersects(polygons, removed)
    if not hit.any():
        return shape
    rest = shapely.difference(area_of(polygons[hit]), removed, grid_size=snap)
    return tidy([*polygons[~hit], rest])


def straightened(shapes: Any) -> NDArray[np.object_]:
    """Valid shapes without the vertices that lie on straight edges.

    Polygons are taken ring by ring. Given a whole one, GEOS checks it, which for a large one is most of the time.
    """
    plain = np.array(shapes, object)
    is_polygon = (shapely.get_type_id(plain) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(plain)
    plain[~is_polygon] = shapely.simplify(plain[~is_polygon], 0, preserve_topology=False)
    if is_polygon.any():
        rings, owners = shapely.get_rings(plain[is_polygon], return_index=True)
        plain[is_polygon] = shapely.polygons(shapely.simplify(rings, 0, preserve_topology=False), indices=owners)
    return plain


def without_straight_vertices(polygons: Any) -> NDArray[np.object_]:
    """Valid polygons, each with the same area as before."""
    plain = straightened(polygons)
    for index in np.flatnonzero(_has_fractions(polygons)):  # with whole coordinates the arithmetic is exact
        plain[index] = repaired(plain[index])
    return plain


def portions[T](items: Iterable[T], shape_of: Callable[[T], shapely.Geometry]) -> Iterator[list[T]]:
    """In lists that are long enough to be handled in bulk, and have few enough vertices to be copied freely."""
    for some in itertools.batched(items, _PORTION_SHAPES, strict=False):
        vertices = shapely.get_num_coordinates([shape_of(item) for item in some]).cumsum()
        starts = np.flatnonzero(np.diff(vertices // _PORTION_VERTICES, prepend=-1))
        yield from (list(some[start:stop]) for start, stop in itertools.pairwise([*starts, len(some)]))


def _has_fractions(shapes: Any) -> NDArray[np.bool_]:
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    return np.bincount(owners[np.nonzero(coordinates != coordinates.round())[0]], minlength=len(shapes)) > 0


def are_on_whole_pixels(shapes: Any) -> NDArray[np.bool_]:
    """Which are valid areas with whole coordinates."""
    return np.asarray(~_has_fractions(shapes) & _is_broad(shapes) & shapely.is_valid(shapes))


def on_whole_pixels(shape: shapely.Geometry) -> shapely.Geometry:
    """A valid area with whole coordinates, which may be empty."""
    if are_on_whole_pixels([shape])[0]:
        return tidy(shape)
    return tidy(shapely.set_precision(shapely.set_precision(repaired(shape), 1), 0))
