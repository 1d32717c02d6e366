"""A map of labels as polygons that share their borders exactly.

Every border is traced once, as a line through the points where two classes' scores are equal. The lines are
simplified and put on whole pixels together, and only then closed into polygons, so no gap or overlap can arise.
"""

import numpy as np
import shapely
from numpy.typing import NDArray

Labels = NDArray[np.uint8]
Axis = NDArray[np.float64]
Indices = NDArray[np.intp]
_VOTERS = 5
"""Along each side of a face's bounds."""


def trace(
    labels: Labels,
    field: NDArray[np.float32],
    xs: Axis,
    ys: Axis,
    *,
    tolerance: float,
    smallest: float = 0,
    seams: shapely.Geometry | None = None,
) -> list[shapely.Geometry]:
    """One geometry for each class of `field`; together they tile the rectangle that the samples span.

    `xs` and `ys` place the samples, and start and end on whole pixels. Maps that share their outer samples
    give outlines that meet. An area below `smallest` joins its neighbour, unless it may go on beyond `seams`.
    """
    frame = shapely.box(xs[0], ys[0], xs[-1], ys[-1])
    borders = _borders(labels, field, xs, ys)
    faces = np.array([frame])
    if not borders.is_empty:
        borders = shapely.simplify(borders, tolerance, preserve_topology=False)
        faces = shapely.get_parts(shapely.polygonize([_noded(borders, frame.exterior)]))
    owners = _labels_of(faces, labels, xs, ys)
    _absorb_crumbs(faces, owners, (shapely.area(faces) < smallest) & ~shapely.intersects(faces, seams))
    return [shapely.coverage_union_all(faces[owners == label]) for label in range(len(field))]


def _noded(borders: shapely.Geometry, rim: shapely.Geometry) -> shapely.Geometry:
    """Lines on whole pixels that meet only at their ends. Snapping is slow, and needed only if rounded ones cross."""
    rounded = shapely.transform(borders, lambda points: np.floor(points + 0.5))
    noded = shapely.union(rounded, rim)
    if (shapely.get_coordinates(noded) % 1).any():
        return shapely.set_precision(shapely.union(rounded, rim, grid_size=1), 0)
    return noded


def _absorb_crumbs(faces: NDArray[np.object_], owners: NDArray[np.intp], is_crumb: NDArray[np.bool_]) -> None:
    """Rounding can pinch a crumb off a thin neck. It goes to the class that it shares the most border with."""
    for crumb in np.flatnonzero(is_crumb):
        beside = np.flatnonzero(shapely.intersects(faces[crumb], faces) & ~is_crumb)
        shared = shapely.length(shapely.intersection(faces[crumb].boundary, shapely.boundary(faces[beside])))
        if shared.any():
            owners[crumb] = owners[beside[shared.argmax()]]


def _crossings(labels: Labels, field: NDArray[np.float32], xs: Axis, ys: Axis) -> tuple[NDArray[np.intp], Axis]:
    """Where a border passes between a sample and the next in its row: the samples' row and column, and x and y."""
    rows, cols = np.divmod(np.flatnonzero(labels[:, 1:] != labels[:, :-1]), labels.shape[1] - 1)
    here, there = labels[rows, cols], labels[rows, cols + 1]
    lead = np.maximum(field[here, rows, cols] - field[there, rows, cols], 1e-4)
    lag = np.maximum(field[there, rows, cols + 1] - field[here, rows, cols + 1], 1e-4)
    share = (lead / (lead + lag)).clip(0.03, 0.97).round(3)
    return np.column_stack([rows, cols]), np.column_stack([xs[cols] + share * (xs[cols + 1] - xs[cols]), ys[rows]])


def _borders(labels: Labels, field: NDArray[np.float32], xs: Axis, ys: Axis) -> shapely.Geometry:
    """Lines, by marching squares for many classes: two crossings of a square join, and more meet in its middle."""
    across, across_points = _crossings(labels, field, xs, ys)
    down, down_points = _crossings(labels.T, field.swapaxes(1, 2), ys, xs)
    down, points = down[:, ::-1], np.vstack([across_points, down_points[:, ::-1]])
    if not len(points):
        return shapely.MultiLineString()
    # A crossing leads from one square into another, with the lower label on its right.
    southward = labels[tuple(across.T)] < labels[tuple(np.add(across, (0, 1)).T)]
    eastward = labels[tuple(down.T)] > labels[tuple(np.add(down, (1, 0)).T)]
    width = labels.shape[1] + 1  # squares are numbered with a rim around the map
    after = (np.vstack([across, down]) + 1) @ (width, 1)
    before = after - np.repeat([width, 1], [len(across), len(down)])
    left, entered = np.where(np.concatenate([southward, eastward]), [before, after], [after, before])
    squares, count = np.concatenate([left, entered]), (len(labels) + 1) * width
    crossings = np.bincount(squares, minlength=count)
    entrant = np.zeros(count, np.intp)
    entrant[entered] = numbers = np.arange(len(points))
    order, starts = _chains(np.where(crossings[left] == 2, entrant[left], numbers))

    middles = np.column_stack([np.bincount(squares, np.tile(axis, 2), count) for axis in points.T])
    ends = np.append(starts[1:], len(order))
    first, last = left[order[starts]], entered[order[ends - 1]]
    heads, tails = (middles[each] / crossings[each, None] for each in (first, last))
    tails[crossings[last] == 2] = points[order[starts]][crossings[last] == 2]  # a loop closes
    lines = np.arange(len(starts))
    owners = np.concatenate([lines[crossings[first] > 2], np.repeat(lines, ends - starts), lines[crossings[last] > 1]])
    vertices = np.vstack([heads[crossings[first] > 2], points[order], tails[crossings[last] > 1]])
    in_lines = np.argsort(owners, kind="stable")
    return shapely.multilinestrings(shapely.linestrings(vertices[in_lines], indices=owners[in_lines]))


def _chains(previous: Indices) -> tuple[Indices, Indices]:
    """Links in the order of their chains and loops, and where each starts. A chain's first link precedes itself.

    Each round, every link looks twice as far back for the chain's start, or in a loop for the lowest link.
    """
    count = len(previous)
    start = np.arange(count) - count * (previous == np.arange(count))
    distance, reach = np.zeros(count, np.intp), 1
    while len(improved := np.flatnonzero(start[previous] < start)):
        behind = previous[improved]
        start[improved], distance[improved] = start[behind], distance[behind] + reach
        previous, reach = previous[previous], 2 * reach
    order = np.argsort(start * count + distance)
    return order, np.flatnonzero(distance[order] == 0)


def _labels_of(faces: NDArray[np.object_], labels: Labels, xs: Axis, ys: Axis) -> Indices:
    """By a vote of samples inside each face. One inner point would not do: it may fall in a thin neck."""
    bounds, shares = shapely.bounds(faces), (np.arange(_VOTERS) + 0.5) / _VOTERS
    cols, rows = (
        (first + (stop - first) * shares[:, None]).astype(np.intp).T.clip(max=len(axis) - 1)
        for axis, (first, stop) in ((xs, np.searchsorted(xs, bounds.T[::2])), (ys, np.searchsorted(ys, bounds.T[1::2])))
    )
    cols, rows = cols[:, None], rows[..., None]
    shapely.prepare(faces)
    inside = shapely.contains_xy(faces[:, None, None], xs[cols], ys[rows])
    votes = np.zeros((len(faces), 256), np.intp)
    np.add.at(votes, (np.nonzero(inside)[0], labels[rows, cols][inside]), 1)
    owners = votes.argmax(axis=1)
    for unsure in np.flatnonzero(2 * votes.max(axis=1) - votes.sum(axis=1) < 3):
        owners[unsure] = _label_by_all_samples(faces[unsure], labels, xs, ys)
    shapely.destroy_prepared(faces)
    return np.asarray(owners)


def _label_by_all_samples(face: shapely.Polygon, labels: Labels, xs: Axis, ys: Axis) -> int:
    left, top, right, bottom = face.bounds
    cols, rows = np.arange(*np.searchsorted(xs, [left, right])), np.arange(*np.searchsorted(ys, [top, bottom]))[:, None]
    if len(votes := labels[rows, cols][shapely.contains_xy(face, xs[cols], ys[rows])]):
        return int(np.bincount(votes).argmax())
    point = face.point_on_surface()
    return int(labels[np.abs(ys - point.y).argmin(), np.abs(xs - point.x).argmin()])
