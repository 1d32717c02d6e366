"""Properties of tracing, of cutting into pieces, and of vertex edits."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.support import smooth_noise, write_slide
from vicinity_desktop.annotations.joining import join_frames
from vicinity_desktop.annotations.pieces import cell_box, cut, join
from vicinity_desktop.annotations.shapes import on_whole_pixels, polygons_of, repaired, straightened, tidy
from vicinity_desktop.annotations.specks import absorb_specks, best_labels
from vicinity_desktop.annotations.tracing import trace
from vicinity_desktop.annotations.vertices import Vertices
from vicinity_desktop.annotations.wand import similar_area
from vicinity_desktop.slides.slide import Slide

seeds = st.integers(0, 10**6)
points = st.tuples(st.integers(0, 7000), st.integers(0, 7000))
areas = (
    st.lists(points, min_size=3, max_size=14)
    .map(lambda ring: on_whole_pixels(shapely.Polygon(ring)))
    .filter(lambda area: area.area > 100)
)


def field_of(seed, size):
    return np.stack([smooth_noise(50, 60, size, seed + index) for index in range(4)])


@given(seeds, st.sampled_from([1, 3, 10]), st.sampled_from([1, 4, 16]))
def test_traced_classes_tile_the_frame(seed, size, step):
    field = field_of(seed, size)
    shapes = trace(best_labels(field), field, np.arange(60.0) * step, np.arange(50.0) * step, tolerance=0.1 * step)
    assert shapely.is_valid(shapes).all()
    assert not (shapely.get_coordinates(shapes) % 1).any()
    assert shapely.area(shapes).sum() == pytest.approx(shapely.union_all(shapes).area) == 59 * 49 * step**2


@given(seeds)
def test_outlines_follow_the_labels(seed):
    field = field_of(seed, 10)
    labels = best_labels(field)
    shapes = trace(labels, field, np.arange(60.0) * 8, np.arange(50.0) * 8, tolerance=0.8)
    rows, cols = np.indices(labels.shape)
    right = sum(
        (shapely.intersects_xy(shape, cols * 8, rows * 8) & (labels == k)).sum() for k, shape in enumerate(shapes)
    )
    assert right / labels.size > 0.97


def test_a_ring_is_traced_round_and_with_its_hole():
    distance = np.hypot(*np.indices((81, 81)) - 40).astype(np.float32)
    field = np.stack([np.abs(distance - 25) - 10, np.zeros_like(distance)])
    _, ring = trace(best_labels(field), field, np.arange(81.0) * 8, np.arange(81.0) * 8, tolerance=0.8)
    assert len(ring.interiors) == 1
    assert ring.length == pytest.approx(2 * np.pi * 8 * (35 + 15), rel=0.01)  # a staircase would be 27% longer


@given(seeds)
def test_no_speck_is_left(seed):
    field = field_of(seed, 4)
    labels = best_labels(field)
    absorb_specks(labels, field, smallest=30, cut=np.zeros(labels.shape, bool))
    rows, cols = np.indices(labels.shape)
    for label in range(4):
        x, y = cols[labels == label], rows[labels == label]
        assert (shapely.area(polygons_of(shapely.union_all(shapely.box(x, y, x + 1, y + 1)))) >= 30).all()


@given(areas, st.sampled_from([1, 4]))
def test_cutting_and_joining_leaves_no_trace(area, scale):
    pieces = cut(area := shapely.transform(area, lambda points: points * scale))
    assert all(piece.is_valid and shapely.box(*cell_box(cell)).covers(piece) for cell, piece in pieces.items())
    assert shapely.normalize(shapely.remove_repeated_points(join(pieces.values()))).equals_exact(
        shapely.normalize(shapely.remove_repeated_points(area)), 1e-6
    )


@given(seeds, st.sampled_from([2, 5, 12]), st.sampled_from([4, 7, 30]))
def test_joined_frames_equal_their_union(seed, size, side):
    rng = np.random.default_rng(seed)
    ys, xs = np.nonzero(smooth_noise(50, 60, size, seed) > rng.uniform(-0.6, 0.3))
    area = shapely.union_all(shapely.box(xs, ys, xs + 1, ys + 1))
    frames = [shapely.box(x, y, x + side, y + side) for x in range(0, 60, side) for y in range(0, 50, side)]
    framed = [(frame, tidy(area & frame)) for frame in frames if rng.random() > 0.1]
    joined, expected = shapely.MultiPolygon(list(join_frames(framed))), shapely.union_all([a for _, a in framed])
    assert joined.is_valid and joined.equals(expected)
    assert len(joined.geoms) == len(polygons_of(expected))


@given(areas)
def test_straightening_is_what_geos_does_to_whole_polygons(area):
    """Digests in exported files rest on it."""
    polygons = polygons_of(on_whole_pixels(shapely.segmentize(area, 300)))
    expected = shapely.simplify(polygons, 0, preserve_topology=False)
    assert shapely.equals_exact(shapely.normalize(straightened(polygons)), shapely.normalize(expected)).all()


@given(areas, points, st.integers(0, 100))
def test_vertex_edits_give_valid_areas(area, point, number):
    vertices = Vertices(area)
    vertex = number % len(vertices.points)
    assert vertices.moved(vertex, tuple(vertices.points[vertex])).equals(area)
    for changed in (vertices.moved(vertex, point), vertices.with_one_after(vertex, point), vertices.without(vertex)):
        assert changed.is_valid


def test_a_bow_tie_keeps_both_halves():
    assert repaired(shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])).area == 50


def test_the_wand_stops_at_a_border(tmp_path):
    pixels = np.full((400, 400, 3), (235, 160, 200), np.uint8)
    pixels[150:250, 120:220] = 90, 50, 140
    with Slide(write_slide(tmp_path / "a.tif", pixels)) as slide:
        found = similar_area(slide, 170, 200, radius=75, downsample=1.5)
    assert found.within(shapely.box(118, 148, 222, 252)) and found.area > 0.85 * 100**2
