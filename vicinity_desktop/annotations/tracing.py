"""A map of labels as polygons that share their borders exactly.

Every border is traced once, as a line through the points where two classes' scores are equal. The lines are
simplified and put on whole pixels together, and only then closed into polygons, so no gap or overlap can arise.
"""

import numpy as np
import shapely
from numpy.typing import NDArray

Labels = NDArray[np.uint8]
Axis = NDArray[np.float64]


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
    segments = _border_segments(labels, field, xs, ys)
    faces = np.array([frame])
    if len(segments):
        borders = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(segments)))
        borders = shapely.simplify(borders, tolerance, preserve_topology=False)
        noded = shapely.union(borders, frame.exterior, grid_size=1)
        faces = shapely.get_parts(shapely.set_precision(shapely.polygonize([noded]), 0))
    owners = np.array([_label_of(face, labels, xs, ys) for face in faces])
    _absorb_crumbs(faces, owners, (shapely.area(faces) < smallest) & ~shapely.intersects(faces, seams))
    return [shapely.coverage_union_all(faces[owners == label]) for label in range(len(field))]


def _absorb_crumbs(faces: NDArray[np.object_], owners: NDArray[np.intp], is_crumb: NDArray[np.bool_]) -> None:
    """Rounding can pinch a crumb off a thin neck. It goes to the class that it shares the most border with."""
    for crumb in np.flatnonzero(is_crumb):
        beside = np.flatnonzero(shapely.intersects(faces[crumb], faces) & ~is_crumb)
        shared = shapely.length(shapely.intersection(faces[crumb].boundary, shapely.boundary(faces[beside])))
        if shared.any():
            owners[crumb] = owners[beside[shared.argmax()]]


def _crossings(labels: Labels, field: NDArray[np.float32], xs: Axis, ys: Axis) -> tuple[NDArray[np.intp], Axis]:
    """Where a border passes between a sample and the next in its row: the samples' row and column, and x and y."""
    rows, cols = np.nonzero(labels[:, 1:] != labels[:, :-1])
    here, there = labels[rows, cols], labels[rows, cols + 1]
    lead = np.maximum(field[here, rows, cols] - field[there, rows, cols], 1e-4)
    lag = np.maximum(field[there, rows, cols + 1] - field[here, rows, cols + 1], 1e-4)
    share = (lead / (lead + lag)).clip(0.03, 0.97).round(3)
    return np.column_stack([rows, cols]), np.column_stack([xs[cols] + share * (xs[cols + 1] - xs[cols]), ys[rows]])


def _border_segments(labels: Labels, field: NDArray[np.float32], xs: Axis, ys: Axis) -> Axis:
    """N × 2 × 2, by marching squares for many classes: two crossings of a square join, and more meet in its middle."""
    across, across_points = _crossings(labels, field, xs, ys)
    down, down_points = _crossings(labels.T, field.swapaxes(1, 2), ys, xs)
    down, down_points = down[:, ::-1], down_points[:, ::-1]
    # Each crossing belongs to the squares on both sides of it.
    squares = np.vstack([across, across - (1, 0), down, down - (0, 1)])
    points = np.vstack([across_points, across_points, down_points, down_points])
    inside = ((squares >= 0) & (squares < np.array(labels.shape) - 1)).all(axis=1)
    numbers = squares[inside] @ (labels.shape[1], 1)
    order = np.argsort(numbers, kind="stable")
    points = points[inside][order]
    _, square, counts = np.unique(numbers[order], return_inverse=True, return_counts=True)
    middles = np.column_stack([np.bincount(square, axis) / counts for axis in points.T])
    simple = counts[square] == 2
    spokes = np.stack([points[~simple], middles[square[~simple]]], axis=1)
    return np.vstack([points[simple].reshape(-1, 2, 2), spokes])


def _label_of(face: shapely.Polygon, labels: Labels, xs: Axis, ys: Axis) -> int:
    """By a vote of samples inside the face. One inner point would not do: it may fall in a thin neck."""
    left, top, right, bottom = face.bounds
    cols, rows = np.arange(*np.searchsorted(xs, [left, right])), np.arange(*np.searchsorted(ys, [top, bottom]))
    for step_x, step_y in ((len(cols) // 7 + 1, len(rows) // 7 + 1), (1, 1)):
        some_cols, some_rows = cols[step_x // 2 :: step_x], rows[step_y // 2 :: step_y, None]
        votes = labels[some_rows, some_cols][shapely.contains_xy(face, xs[some_cols], ys[some_rows])]
        if len(votes) >= 3 or (len(votes) and step_x == step_y == 1):
            return int(np.bincount(votes).argmax())
    point = face.point_on_surface()
    return int(labels[np.abs(ys - point.y).argmin(), np.abs(xs - point.x).argmin()])
