import uuid

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

from tests.support import NECROSIS, STROMA, TUMOR, areas, propose_halves
from vicinity_desktop.annotations import cleanup, edits
from vicinity_desktop.annotations.areas import areas_csv, class_areas
from vicinity_desktop.annotations.classes import TissueClass, class_sets
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.proposals import Tile
from vicinity_desktop.annotations.shapes import polygons_of
from vicinity_desktop.annotations.vertices import Vertices

HALF = 6_000_000
PROPOSED = {("Tumor", "proposed"): HALF, ("Stroma", "proposed"): HALF}


@pytest.fixture(autouse=True)
def proposals(document):
    propose_halves(document)


def do(document, edit, *arguments, **options):
    return document.edit("Edit", lambda draft: edit(draft, *arguments, **options))


def at(document, x, y):
    return document.content.pick(x, y)


def test_painting_takes_the_area_from_its_neighbours(document):
    do(document, edits.paint, box(1900, 0, 2100, 100), NECROSIS)
    do(document, edits.paint, box(2050, 0, 2100, 100), TUMOR)
    assert areas(document.content) == {
        ("Tumor", "proposed"): HALF - 10000,
        ("Stroma", "proposed"): HALF - 10000,
        ("Necrosis", "drawn"): 15000,
        ("Tumor", "drawn"): 5000,
    }


def test_a_stroke_extends_the_region_it_touches(document):
    first = do(document, edits.paint, box(0, 0, 100, 100), NECROSIS, extend=True)
    assert do(document, edits.paint, box(50, 0, 3000, 100), NECROSIS, extend=True) == first
    assert at(document, 10, 10).shape.equals(box(0, 0, 3000, 100))


def test_an_unclassified_region_only_marks_an_area(document):
    do(document, edits.paint, box(0, 0, 100, 100), None)
    assert areas(document.content) == PROPOSED | {(None, "drawn"): 10000}


def test_hidden_work_is_spared(document):
    do(document, edits.paint, box(0, 0, 100, 100), NECROSIS)
    do(document, edits.erase, box(0, 0, 200, 200), hidden=frozenset({"Necrosis"}))
    assert areas(document.content)["Necrosis", "drawn"] == 10000


def test_a_new_run_leaves_drawn_accepted_and_erased_areas_alone(document):
    do(document, edits.paint, box(0, 0, 100, 100), NECROSIS)
    do(document, edits.erase, box(200, 0, 300, 100))
    do(document, edits.accept, [at(document, 3000, 100)])
    everything = box(0, 0, 4000, 3000)
    document.propose([Tile(everything, {"Adipose": everything})], model="second", classes=[])
    assert areas(document.content) == {
        ("Necrosis", "drawn"): 10000,
        ("Stroma", "accepted"): HALF,
        ("Adipose", "proposed"): HALF - 20000,
    }
    do(document, edits.restore_erased, (0, 0, 4000, 3000))
    assert areas(document.content)["Adipose", "proposed"] == HALF - 10000


def test_undo_does_not_bring_back_an_earlier_runs_proposals(document):
    do(document, edits.split, shapely.LineString([(-10, 1000), (2100, 1000)]), [])
    propose_halves(document, model="second")
    document.undo()
    assert {region.identity.model for region in document.content.regions()} == {"second"}


def test_accepting_the_view_accepts_only_that_part(document):
    assert do(document, edits.accept_within, (1900, 1900, 2200, 2200)) == 2
    found = areas(document.content)
    assert (found["Tumor", "accepted"], found["Stroma", "accepted"], sum(found.values())) == (30000, 60000, 2 * HALF)


def test_a_proposal_keeps_its_id_when_accepted(document):
    proposal = at(document, 10, 10)
    assert proposal.identity.id in {region.identity.id for region in document.content.regions()}
    do(document, edits.rename, proposal, "Main focus")
    identity = at(document, 10, 10).identity
    assert (identity.id, identity.name, identity.state) == (proposal.identity.id, "Main focus", "accepted")


def test_reclassify_merge_and_delete(document):
    do(document, edits.reclassify, [at(document, 10, 10)], NECROSIS)
    assert areas(document.content) == {("Necrosis", "accepted"): HALF, ("Stroma", "proposed"): HALF}
    do(document, edits.merge, [at(document, 10, 10), at(document, 3000, 10)])
    (region,) = document.content.regions()
    assert region.shape.equals(box(0, 0, 4000, 3000)) and region.identity.class_name == "Necrosis"
    do(document, edits.delete, [at(document, 10, 10)])
    assert areas(document.content) == {}


@pytest.mark.parametrize("accepted", [False, True])
def test_split_parts_can_be_judged_alone(document, accepted):
    if accepted:
        do(document, edits.accept, [at(document, 10, 10)])
    assert do(document, edits.split, shapely.LineString([(-10, 1000), (2100, 1000)]), []) == 1
    assert (at(document, 10, 10).area_px2, at(document, 10, 2000).area_px2) == pytest.approx((2e6, 4e6))
    do(document, edits.reclassify, [at(document, 10, 10)], NECROSIS)
    assert areas(document.content)["Tumor", "accepted" if accepted else "proposed"] == 4e6


def test_vertices_move_come_and_go(document):
    do(document, edits.paint, box(1000, 1000, 3000, 2000), NECROSIS)

    def change(how):
        picked = at(document, 1100, 1100)
        do(document, edits.reshape, picked, how(Vertices(picked.shape)))
        return at(document, 1100, 1100).shape

    straight = change(lambda v: v.with_one_after(v.edge_near((1500, 1000), 1), (1500, 1000)))
    assert len(straight.exterior.coords) == 6
    assert change(lambda v: v.moved(v.vertex_near((1500, 1000), 1), (1500, 500))).area == pytest.approx(2.5e6)
    assert change(lambda v: v.without(v.vertex_near((1500, 500), 1))).area == pytest.approx(2e6)


points = st.tuples(st.integers(0, 9000), st.integers(0, 9000))


@given(st.lists(points, min_size=4, max_size=12), st.lists(st.tuples(st.integers(0, 99), points), max_size=3))
def test_a_moved_vertex_is_stored_in_every_cell_that_it_changes(ring, moves):
    with Document.open(uuid.uuid4().hex) as document:
        region_id = do(document, edits.paint, shapely.Polygon(ring), NECROSIS)
        for number, point in moves:
            if picked := document.content.find(region_id, (0, 0)):
                vertices = Vertices(picked.shape)
                wanted = vertices.moved(number % len(vertices.points), point)
                do(document, edits.reshape, picked, wanted)
                stored = shapely.union_all([region.shape for region in document.content.regions()])
                assert shapely.symmetric_difference(stored, wanted, grid_size=0.001).area < 20
                assert shapely.get_num_geometries(stored) == len(polygons_of(wanted))


def test_a_drag_keeps_what_was_painted_meanwhile(document):
    do(document, edits.paint, box(1000, 1000, 3000, 2000), NECROSIS)
    vertices = Vertices((picked := at(document, 1100, 1100)).shape)
    do(document, edits.paint, box(2500, 900, 2600, 1000), NECROSIS, extend=True)
    do(document, edits.reshape, picked, vertices.moved(vertices.vertex_near((3000, 2000), 1), (3000, 2500)))
    assert areas(document.content)["Necrosis", "drawn"] == 2_000_000 + 10_000 + 500_000


def test_holes_and_specks_go_by_size(document):
    small, large, frame = box(2030, 100, 2060, 130), box(500, 500, 700, 700), box(0, 0, 4000, 3000)
    document.propose([Tile(frame, {"Tumor": frame - small - large, "Stroma": small | large})], model="m", classes=[])
    for operation in (cleanup.fill_holes, cleanup.remove_specks):
        assert do(document, operation, [], largest_px2=1000) == 1
        assert areas(document.content) == {("Tumor", "proposed"): 2 * HALF - 40000, ("Stroma", "proposed"): 40000}
        document.undo()


def test_classes_are_renamed_recoloured_and_removed(document):
    do(document, edits.paint, box(0, 0, 100, 100), STROMA)
    do(document, edits.rename_class, "Stroma", "Fibrosis")
    do(document, edits.recolor_class, "Fibrosis", (1, 2, 3))
    assert document.content.color_of(at(document, 3000, 10).identity) == (1, 2, 3)
    do(document, edits.remove_class, "Fibrosis")
    assert set(areas(document.content)) == {("Tumor", "proposed"), (None, "drawn")}
    for _ in range(4):
        document.undo()
    assert (areas(document.content), document.content.classes) == (PROPOSED, (TUMOR, STROMA))


def test_the_table_of_areas_keeps_text_as_text(document):
    do(document, edits.paint, box(0, 0, 2000, 1500), TissueClass.named("=1+1"))
    assert areas_csv(class_areas(document.content, 0.5), "@slide").decode("utf-8-sig").splitlines()[1:] == [
        "'@slide,Tumor,0.750000,25.00,0.000000",
        "'@slide,Stroma,1.500000,50.00,0.000000",
        "'@slide,'=1+1,0.750000,25.00,0.750000",
    ]


def test_the_kidney_set_has_ten_classes():
    assert [len(classes) for title, classes in class_sets().items() if "Kidney" in title] == [10]


spots = st.tuples(st.integers(1700, 2400), st.integers(1700, 2400))
KINDS = ["paint", "paint", "erase", "accept", "view", "delete", "reclassify", "split", "merge", "holes", "specks"]


@given(
    st.lists(st.tuples(st.sampled_from(KINDS), spots, spots, st.sampled_from([TUMOR, STROMA, NECROSIS])), max_size=8)
)
def test_any_edits_leave_no_overlap_are_stored_and_can_be_undone(steps):
    with Document.open(name := uuid.uuid4().hex) as document:
        propose_halves(document)
        for kind, start, end, tissue in steps:
            line = shapely.LineString([start, (end[0] + 0.5, end[1])])
            picked = [each for each in (at(document, *start), at(document, *end)) if each]
            edit, *arguments = {
                "paint": (edits.paint, line.buffer(60), tissue),
                "erase": (edits.erase, line.buffer(30)),
                "accept": (edits.accept, picked),
                "view": (edits.accept_within, line.buffer(20).bounds),
                "delete": (edits.delete, picked[:1]),
                "reclassify": (edits.reclassify, picked[:1], tissue),
                "split": (edits.split, line, []),
                "merge": (edits.merge, picked),
                "holes": (lambda draft, picked: cleanup.fill_holes(draft, picked, largest_px2=5e4), picked),
                "specks": (lambda draft: cleanup.remove_specks(draft, [], largest_px2=5e4),),
            }[kind]
            do(document, edit, *arguments)
        shapes, final = [region.shape for region in document.content.regions()], areas(document.content)
        assert shapely.is_valid(shapes).all()
        assert shapely.area(shapes).sum() == pytest.approx(shapely.union_all(shapes).area, abs=30)
        with Document.open(name) as reopened:
            assert areas(reopened.content) == final
        for _ in steps:
            document.undo()
        assert areas(document.content) == PROPOSED
        for _ in steps:
            document.redo()
        assert areas(document.content) == final
