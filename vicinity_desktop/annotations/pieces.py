"""Areas cut on a fixed grid, so that an edit costs what it touches, and joined again without a trace."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.joining import join_frames
from vicinity_desktop.annotations.shapes import NOTHING, area_of, portions, repaired, tidy
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Box
from vicinity_desktop.workers import in_parallel

CELL_PX = 2048
# No drawn or imported vertex has this fraction, so a vertex on a grid line was made by a cut. Stores rely on both.
_ORIGIN_PX = -95 / 256
_ON_EDGE_PX = 0.05
_FEW_PIECES = 9  # one union joins so few sooner than rounds of them


def cell_at(x: float, y: float) -> Cell:
    return math.floor((x - _ORIGIN_PX) / CELL_PX), math.floor((y - _ORIGIN_PX) / CELL_PX)


def cell_box(first: Cell, last: Cell | None = None) -> Box:
    """The bounds of a cell, or of the rectangle of cells from `first` to `last`."""
    last = last or first
    left, top, right, bottom = (_ORIGIN_PX + CELL_PX * index for index in (*first, last[0] + 1, last[1] + 1))
    return left, top, right, bottom


def cells_in(box: Box) -> list[Cell]:
    (left, top), (right, bottom) = cell_at(*box[:2]), cell_at(*box[2:])
    return [(col, row) for row in range(top, bottom + 1) for col in range(left, right + 1)]


def on_grid_lines(coordinates: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each x and each y, whether it lies on a line of the grid."""
    return np.asarray((coordinates - _ORIGIN_PX) % CELL_PX == 0)


def cut(shape: shapely.Geometry) -> dict[Cell, shapely.Geometry]:
    """The part of a valid area in each cell that it covers."""
    if shape.is_empty:
        return {}
    left, top, right, bottom = shape.bounds
    first, last = cell_at(left, top), cell_at(right - 1e-9, bottom - 1e-9)
    if first[0] >= last[0] and first[1] >= last[1]:
        return {first: shape}
    # Halving keeps a long outline from being walked once for every cell.
    if last[0] - first[0] >= last[1] - first[1]:
        middle = (first[0] + last[0]) // 2
        halves = cell_box(first, (middle, last[1])), cell_box((middle + 1, first[1]), last)
    else:
        middle = (first[1] + last[1]) // 2
        halves = cell_box(first, (last[0], middle)), cell_box((first[0], middle + 1), last)
    before, after = (cut(_clip(shape, half)) for half in halves)
    return before | after


def cut_around(shape: shapely.Geometry, box: Box) -> dict[Cell, shapely.Geometry]:
    """The same for only the cells that a rectangle touches."""
    return cut(_clip(shape, cell_box(cell_at(*box[:2]), cell_at(*box[2:]))))


def _clip(shape: shapely.Geometry, box: Box) -> shapely.Geometry:
    def exact(coordinates: NDArray[np.float64]) -> NDArray[np.float64]:
        for corner in (box[:2], box[2:]):
            coordinates = np.where(np.abs(coordinates - corner) < 1e-8, corner, coordinates)
        return coordinates

    polygons = shapely.get_parts(shape)
    bounds = shapely.bounds(polygons)
    inside = ((bounds[:, :2] >= box[:2]) & (bounds[:, 2:] <= box[2:])).all(axis=1)
    crossing = ((bounds[:, :2] < box[2:]) & (bounds[:, 2:] > box[:2])).all(axis=1) & ~inside
    clipped = shapely.transform(shapely.intersection(polygons[crossing], shapely.box(*box)), exact)
    parts = shapely.get_parts(shapely.get_parts(clipped))
    return area_of(np.concatenate([polygons[inside], parts[shapely.area(parts) > 0]]))


def join(pieces: Iterable[shapely.Geometry]) -> shapely.Geometry:
    """The area that `cut` was given, with the vertices it had."""
    pieces = [piece for piece in pieces if not piece.is_empty]
    if len(pieces) > _FEW_PIECES:
        middles = shapely.bounds(pieces).reshape(-1, 2, 2).mean(axis=1).tolist()
        frames = shapely.box(*np.transpose([cell_box(cell_at(x, y)) for x, y in middles]))
        merged = portions(join_frames(zip(frames, pieces, strict=True)), lambda polygon: polygon)
        return tidy([each for some in in_parallel(_mended, merged) for each in some])
    polygons = shapely.get_parts(pieces)
    if not (was_cut := _meet_grid_lines(polygons)).any():
        return tidy(pieces) if pieces else NOTHING
    united = shapely.get_parts(shapely.disjoint_subset_union_all(polygons[was_cut]))
    return tidy([*polygons[~was_cut], *map(_uncut, united)])


def _meet_grid_lines(shapes: Any) -> NDArray[np.bool_]:
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    return np.bincount(owners, on_grid_lines(points).any(axis=1), len(shapes)) > 0


def _mended(polygons: list[shapely.Polygon]) -> list[shapely.Geometry]:
    return [
        _uncut(each) if was_cut else each for each, was_cut in zip(polygons, _meet_grid_lines(polygons), strict=True)
    ]


def _uncut(polygon: shapely.Polygon) -> shapely.Geometry:
    rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(polygon)]
    shell, *holes = (ring[~_made_by_cuts(ring)] for ring in rings)
    return repaired(shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2])) if len(shell) > 2 else NOTHING


def _made_by_cuts(ring: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The vertices on grid lines that lie on the straight edge between the true vertices around them."""
    made = np.asarray(on_grid_lines(ring).any(axis=1))
    true, suspects = np.flatnonzero(~made), np.flatnonzero(made)
    if not len(true):
        return ~made
    after = np.searchsorted(true, suspects)
    edges = shapely.linestrings(np.stack([ring[true[after - 1]], ring[true[after % len(true)]]], axis=1))
    made[suspects] = shapely.distance(shapely.points(ring[suspects]), edges) < _ON_EDGE_PX
    return made
