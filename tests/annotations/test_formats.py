import csv
import gzip
import json
import zipfile
from collections import defaultdict

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.support import (
    NECROSIS,
    SHARED,
    TUMOR,
    areas,
    loaded_as_qupath_would,
    needs_shared,
    propose_halves,
    tissue_pixels,
    write_slide_with_bounds,
)
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.formats.export import choose, export_geojson
from vicinity_desktop.annotations.formats.reading import read_annotations
from vicinity_desktop.annotations.importing import count_outside, import_file, other_frame, placed_on
from vicinity_desktop.annotations.regions import Identity, Region, State, new_id
from vicinity_desktop.errors import AnnotationFileError, OutputError
from vicinity_desktop.slides.slide import Slide

FRAME = shapely.geometry.mapping(shapely.box(0, 0, 100, 100) - shapely.box(10, 10, 20, 20))
ID = "0b9e1c52-6f0e-4d0a-9c3e-2f4d5a6b7c8d"


def feature(geometry=FRAME, feature_id=ID, **properties):
    return {"type": "Feature", "id": feature_id, "geometry": geometry, "properties": properties}


def read(tmp_path, content, name="a.geojson", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_annotations(tmp_path / name, **options)


def export(content, path):
    export_geojson(content.regions(), content.classes, path, overwrite=True)
    return path


def bring_in(document, file):
    return document.edit("Import", lambda draft: import_file(draft, file))


OLD_CLASS = {"name": "Positive", "colorRGB": -3670016, "parentClass": {"name": "Tumor"}}
NEW = feature(objectType="annotation", classification={"names": ["Tumor", "Positive"], "color": [200, 0, 0]})


@pytest.mark.parametrize(
    "content",
    [
        [feature(feature_id="PathAnnotationObject", classification=OLD_CLASS, measurements=[])],
        feature(object_type="annotation", classification=OLD_CLASS),
        {"type": "FeatureCollection", "features": [NEW]},
        feature(geometry=None, objectType="root", childObjects=[NEW]),
        b"\xef\xbb\xbf" + json.dumps(NEW).encode(),
        gzip.compress(json.dumps(NEW).encode()),
    ],
    ids=["0.2", "0.3", "0.4", "nested", "byte-order mark", "gzip"],
)
def test_every_generation_keeps_holes_colours_and_derived_classes(tmp_path, content):
    file = read(tmp_path, content)
    assert [(r.identity.class_name, r.shape.area) for r in file.regions] == [("Tumor: Positive", 9900)]
    assert file.classes[0].color == (200, 0, 0)


def test_a_zip_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", json.dumps(NEW))
    assert read_annotations(tmp_path / "a.zip").regions[0].identity.id == ID


def asap(points):
    corners = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points))
    annotation = (
        f'<Annotation Name="A" Type="Polygon" PartOfGroup="Tumor"><Coordinates>{corners}</Coordinates></Annotation>'
    )
    groups = '<AnnotationGroups><Group Name="Tumor" Color="#010203"/></AnnotationGroups>'
    return f"<ASAP_Annotations><Annotations>{annotation}</Annotations>{groups}</ASAP_Annotations>"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_asap_with_decimal_commas(tmp_path, encoding):
    file = read(tmp_path, asap([(0, 0), ("10,5", 0), ("10,5", 10), (0, 10)]).encode(encoding), "a.xml")
    assert (file.regions[0].shape.area, file.regions[0].identity.name, file.classes[0].color) == (105, "A", (1, 2, 3))


def test_imagescope_negative_regions_are_holes(tmp_path):
    def region(low, high, negative):
        corners = f'<Vertex X="{low}" Y="{low}"/><Vertex X="{high}" Y="{high}"/>'
        return f'<Region Type="1" NegativeROA="{negative}">{corners}</Region>'

    regions = f"<Regions>{region(0, 100, 0)}{region(10, 20, 1)}</Regions>"
    text = f'<Annotations><Annotation Name="Tumor" LineColor="255">{regions}</Annotation></Annotations>'
    file = read(tmp_path, text.encode(), "a.xml")
    assert ([each.shape.area for each in file.regions], file.classes[0].color) == ([9900], (255, 0, 0))


def test_what_is_left_out_or_repaired_is_counted(tmp_path):
    bow_tie = {"type": "Polygon", "coordinates": [[[0, 0], [10, 10], [10, 0], [0, 10]]]}
    nowhere = {"type": "Point", "coordinates": [float("nan"), 1]}
    file = read(tmp_path, [feature(bow_tie), feature(nowhere), feature(objectType="tmaCore")])
    assert (len(file.regions), file.repaired, file.left_out.total(), len(file.notes())) == (1, 1, 2, 3)


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[1]", b"<html/>", b"PK\3\4", b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', b"[" * 10**5]
)
def test_a_bad_file_is_named(tmp_path, content):
    with pytest.raises(AnnotationFileError, match=r"a\.geojson.*Export it"):
        read(tmp_path, content)


KEYS = st.sampled_from(
    [
        "type",
        "geometry",
        "properties",
        "coordinates",
        "classification",
        "name",
        "names",
        "color",
        "features",
        "measurements",
        "metadata",
        "id",
    ]
)
LEAVES = (
    st.none()
    | st.floats()
    | st.integers()
    | st.text(max_size=3)
    | st.sampled_from(["Feature", "Polygon", "Point", FRAME])
)
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=12
)


@given(JSON, st.dictionaries(KEYS, JSON, max_size=4))
def test_any_json_gives_a_loadable_file_or_a_message(tmp_path, geometry, properties):
    try:
        file = read(tmp_path, [feature(geometry), feature() | {"properties": properties}])
    except AnnotationFileError as error:
        assert "a.geojson" in str(error)
        return
    export_geojson(file.regions, file.classes, tmp_path / "out.geojson", overwrite=True)
    assert loaded_as_qupath_would(tmp_path / "out.geojson")


far = st.floats(150_000, 150_030)


@given(st.lists(st.lists(st.tuples(far, far), min_size=3, max_size=9), max_size=5), st.text(max_size=8))
def test_any_slivers_and_names_pass_the_gate(tmp_path, rings, name):
    regions = [
        Region(Identity(id=ID, state=State.DRAWN, class_name=name, name=name), shapely.Polygon(ring)) for ring in rings
    ]
    result = export_geojson(regions, [], tmp_path / "a.geojson", overwrite=True)
    assert len(loaded_as_qupath_would(tmp_path / "a.geojson")) == result.written == len(rings) - result.too_small


def test_a_round_trip_gives_the_same_bytes_and_never_doubles(tmp_path, document):
    propose_halves(document)
    document.edit("Brush", lambda draft: edits.paint(draft, shapely.Point(2040, 2040).buffer(300), NECROSIS))
    marks = [
        feature({"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]}, new_id()),
        feature({"type": "LineString", "coordinates": [[1, 2], [3000, 4]]}, name="Margin"),
    ]
    bring_in(document, read(tmp_path, marks))
    first = export(document.content, tmp_path / "first.geojson")
    assert sorted(shape.geom_type for _, shape in loaded_as_qupath_would(first)) == [
        "LineString",
        "MultiPoint",
        *["Polygon"] * 3,
    ]
    assert bring_in(document, read_annotations(first)).unchanged == 5
    with Document.open("another") as other:
        assert [bring_in(other, read_annotations(first)).added for _ in range(2)] == [5, 0]
        assert export(other.content, tmp_path / "second.geojson").read_bytes() == first.read_bytes()


def test_a_proposal_changed_in_qupath_comes_back_as_a_persons(tmp_path, document):
    propose_halves(document)
    path = export(document.content, tmp_path / "out.geojson")
    assert {region.identity.state for region in read_annotations(path, reviewed=True).regions} == {State.ACCEPTED}
    collection = json.loads(path.read_text())
    collection["features"][1]["geometry"] = shapely.geometry.mapping(shapely.box(0, 0, 1000, 3000))
    bring_in(document, read(tmp_path, collection))
    assert areas(document.content) == {("Tumor", "drawn"): 3e6, ("Stroma", "proposed"): 6e6}


def test_a_duplicated_proposal_counts_once(tmp_path, document):
    propose_halves(document)
    export_geojson(document.content.regions(), document.content.classes, tmp_path / "a.geojson")
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    (tmp_path / "b.geojson").write_text(json.dumps([*features, *features]))
    with Document.open("another") as other:
        other.edit("Import", lambda draft: import_file(draft, read_annotations(tmp_path / "b.geojson")))
        assert other.content.areas_px2()["Tumor", False] == pytest.approx(6e6)


def test_exports_can_be_narrowed(document):
    propose_halves(document)
    document.edit("Brush", lambda draft: edits.paint(draft, shapely.box(0, 0, 9, 9), TUMOR))
    regions = document.content.regions()
    assert [len(choose(regions, **how)) for how in ({}, {"reviewed_only": True}, {"classes": ["Tumor"]})] == [3, 1, 2]


def test_a_different_file_is_not_replaced_unasked(tmp_path):
    (tmp_path / "a.geojson").write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        export_geojson([], [], tmp_path / "a.geojson")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_bounds_offset_is_applied_to_xml_and_offered_for_geojson(tmp_path):
    corners = [(500, 300), (600, 300), (600, 380)]
    with Slide(write_slide_with_bounds(tmp_path / "a.tif", tissue_pixels(384, 256))) as slide:
        xml = read(tmp_path, asap(corners).encode(), "a.xml")
        assert placed_on(xml, slide).regions[0].shape.bounds == (244, 172, 344, 252)
        uncropped = read(tmp_path, feature(shapely.geometry.mapping(shapely.Polygon(corners))))
        assert count_outside(placed_on(uncropped, slide), slide) == 1
        assert other_frame(uncropped, slide).regions[0].shape.bounds == (244, 172, 344, 252)


@needs_shared
def test_real_files_match_their_expected_areas(tmp_path):
    expected = defaultdict(dict)
    with (SHARED / "annotations" / "expected.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            expected[row["file"]][row["class"]] = float(row["repaired_area_px2"])
    for name, by_class in expected.items():
        with Document.open(name) as document:
            bring_in(document, read_annotations(SHARED / "annotations" / name))
            found = defaultdict(float)
            for properties, shape in loaded_as_qupath_would(export(document.content, tmp_path / "out.geojson")):
                found[properties.get("classification", {}).get("name")] += shape.area
        assert sorted(filter(None, found.values())) == pytest.approx(
            sorted(filter(None, by_class.values())), rel=0.005
        ), name
