"""An area as vertices that can be found, moved, added and removed."""

import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.shapes import repaired, union
from vicinity_desktop.slides.source import Box

Points = NDArray[np.float64]


class Vertices:
    """Vertex i starts the edge that ends at `following[i]`. The changes return a new, valid area."""

    def __init__(self, shape: shapely.Geometry) -> None:
        rings, self._polygon_of_ring = shapely.get_rings(shapely.get_parts(shape), return_index=True)
        points, ring_of = shapely.get_coordinates(rings, return_index=True)
        closing = np.diff(ring_of, append=-1) != 0
        self.points: Points = points[~closing]
        self._ring_of = ring_of[~closing]
        starts = np.searchsorted(self._ring_of, np.arange(len(rings) + 1))
        self.following = np.arange(1, len(self.points) + 1)
        self.following[starts[1:] - 1] = starts[:-1]
        self.preceding = np.argsort(self.following)

    def vertex_near(self, point: tuple[float, float], reach: float) -> int | None:
        return _nearest(self.points - point, reach)

    def edge_near(self, point: tuple[float, float], reach: float) -> int | None:
        along, offsets = self.points[self.following] - self.points, point - self.points
        share = ((offsets * along).sum(axis=1) / (along**2).sum(axis=1).clip(min=1e-12)).clip(0, 1)
        return _nearest(offsets - share[:, None] * along, reach)

    def moved(self, vertex: int, point: tuple[float, float]) -> shapely.Geometry:
        points = self.points.copy()
        points[vertex] = np.round(point)
        return self._area(points, self._ring_of)

    def with_one_after(self, vertex: int, point: tuple[float, float]) -> shapely.Geometry:
        points = np.insert(self.points, vertex + 1, np.round(point), axis=0)
        return self._area(points, np.insert(self._ring_of, vertex + 1, self._ring_of[vertex]))

    def without(self, vertex: int) -> shapely.Geometry:
        """A ring that is left with two vertices goes."""
        return self._area(np.delete(self.points, vertex, axis=0), np.delete(self._ring_of, vertex))

    def _area(self, points: Points, ring_of: NDArray[np.intp]) -> shapely.Geometry:
        rings: dict[int, list[Points]] = {}
        for polygon, ring in zip(
            self._polygon_of_ring, np.split(points, np.flatnonzero(np.diff(ring_of)) + 1), strict=True
        ):
            rings.setdefault(polygon, []).append(ring)
        return union(
            repaired(shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2]))
            for shell, *holes in rings.values()
            if len(shell) > 2
        )


def extent_of_change(first: shapely.Geometry, second: shapely.Geometry) -> Box | None:
    """The bounds of the edges that only one of two areas has. Outside them the two are the same."""
    edges = np.vstack([np.column_stack([v.points, v.points[v.following]]) for v in map(Vertices, (first, second))])
    ends = np.sort(edges.view(complex), axis=1).view(float)
    _, places, counts = np.unique(ends.view("V32"), return_index=True, return_counts=True)
    points = ends[places[counts != 2]].reshape(-1, 2)
    return (*points.min(axis=0), *points.max(axis=0)) if len(points) else None


def _nearest(offsets: Points, reach: float) -> int | None:
    distances = np.hypot(*offsets.T)
    return int(distances.argmin()) if distances.min() <= reach else None
