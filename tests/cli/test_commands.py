import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.learning.test_learning import write_set
from tests.support import (
    DABS,
    NECROSIS,
    loaded_as_qupath_would,
    three_tissues,
    tissue_pixels,
    write_cohort,
    write_regions,
    write_slide,
    write_slide_with_bounds,
)
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.slides.sample import KINDS, paint_sample
from vicinity_desktop.slides.slide import Slide


def test_info_describes_slides_and_models(vicinity, slide_path):
    slide, starter = (json.loads(vicinity("info", name, "--json")) for name in (slide_path, "starter"))
    assert (slide["width"], slide["height"], slide["mpp"]) == (600, 420, 1)
    assert (starter["encoder"], starter["output_stride"], starter["mpp"]) == ("resnet18", 16, 1)
    assert "Tumor" in vicinity("info", "starter")


def test_segment_correct_export(vicinity, tmp_path, slide_path, model):
    vicinity("segment", slide_path, "-o", tmp_path / "out", "--model", model.path)
    proposals = loaded_as_qupath_would(tmp_path / "out" / "slide.geojson")
    assert sum(shape.area for _, shape in proposals) == 600 * 420
    assert {(p["metadata"]["vicinity.state"], p["metadata"]["vicinity.model"]) for p, _ in proposals} == {
        ("proposed", model.label)
    }
    vicinity("export", slide_path, "-o", tmp_path / "out")  # the very same bytes, or it would refuse

    with Slide(slide_path) as slide, Document.open(slide.fingerprint) as document:
        document.edit("Brush", lambda draft: edits.paint(draft, shapely.box(0, 0, 50, 50), NECROSIS))
    assert "--overwrite" in vicinity("export", slide_path, "-o", tmp_path / "out", status=1)
    vicinity("export", slide_path.rename(tmp_path / "moved.tif"), "-o", tmp_path / "out", "--reviewed-only")
    assert [shape.area for _, shape in loaded_as_qupath_would(tmp_path / "out" / "moved.geojson")] == [2500]


def test_a_remembered_slide_is_segmented_without_torch(vicinity, tmp_path, slide_path, model):
    arguments = ["segment", str(slide_path), "-o", str(tmp_path), "--model", str(model.path)]
    vicinity(*arguments)
    program = "import sys; sys.modules['torch'] = None; from vicinity_desktop.cli.main import main; main()"
    assert (
        "regions"
        in subprocess.run(
            [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
        ).stdout
    )


@pytest.mark.parametrize("call", ["main()", "run(sys.argv[1:])"], ids=["command", "library"])
def test_a_run_ends_without_complaints_from_libraries(tmp_path, slide_path, model, call):
    program = f"import sys; from vicinity_desktop.cli.main import main, run; {call}"
    arguments = ["segment", slide_path, "-o", tmp_path, "--model", model.path]
    errors = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    ).stderr
    assert [line for line in errors.splitlines() if slide_path.name not in line] == []


def test_a_bad_slide_does_not_stop_the_others(vicinity, tmp_path, slide_path, model):
    (tmp_path / "broken.svs").write_bytes(b"nothing")
    write_slide(tmp_path / "slide.tiff", tissue_pixels(70, 70))
    assert "broken.svs" in vicinity("segment", tmp_path, "-o", tmp_path / "out", "--model", model.path, status=1)
    assert len(list((tmp_path / "out").glob("slide-*.geojson"))) == 2


def test_a_missing_resolution_is_asked_for(vicinity, tmp_path, model):
    Image.fromarray(tissue_pixels(90, 70)).save(tmp_path / "a.png")
    arguments = "segment", tmp_path / "a.png", "-o", tmp_path, "--model", model.path
    assert "--mpp" in vicinity(*arguments, status=1)
    assert "not a slide's resolution" in vicinity(*arguments, "--mpp", "nan", status=1)
    vicinity(*arguments, "--mpp", 0.5)
    assert loaded_as_qupath_would(tmp_path / "a.geojson")


def test_convert_places_regions_by_the_slides_bounds(vicinity, tmp_path):
    slide = write_slide_with_bounds(tmp_path / "a.tif", tissue_pixels(384, 256))
    (tmp_path / "in.json").write_text(shapely.to_geojson(shapely.box(500, 300, 600, 380)))
    vicinity("convert", tmp_path / "in.json", "-o", tmp_path / "out.geojson", "--slide", slide, "--frame", "scanner")
    assert loaded_as_qupath_would(tmp_path / "out.geojson")[0][1].bounds == (244, 172, 344, 252)


def test_train_then_evaluate(vicinity, tmp_path, tiny_model):
    model = tiny_model
    data, trained = write_set(tmp_path, 2), tmp_path / "new.safetensors"
    vicinity(
        "train", data, "-o", trained, "--model", model.path, "--max-minutes", 0.03, "--picture", tmp_path / "scores.png"
    )
    with Image.open(tmp_path / "scores.png") as picture:
        assert picture.width > 800
    assert set(json.loads(vicinity("evaluate", data, "--model", trained, "--json"))["dice"]) == {"Light", "Dark"}
    assert "knows none of these classes" in vicinity("evaluate", data, "--model", model.path, status=1)


def test_teach_then_segment(vicinity, tmp_path, model):
    slide, strokes = write_slide(tmp_path / "a.tif", three_tissues()), write_regions(tmp_path / "strokes.geojson", DABS)
    taught = tmp_path / "taught.safetensors"
    vicinity("teach", slide, strokes, "-o", taught, "--model", model.path, "--only-drawn-classes")
    vicinity("segment", write_slide(tmp_path / "b.tif", three_tissues(seed=9)), "-o", tmp_path, "--model", taught)
    found = {
        p["classification"]["name"]: shape
        for p, shape in sorted(loaded_as_qupath_would(tmp_path / "b.geojson"), key=lambda pair: pair[1].area)
    }
    assert [found[name].centroid.x for name in DABS] == pytest.approx([96, 288, 480], abs=15)
    elsewhere = write_regions(tmp_path / "far.geojson", {"Pale": shapely.box(5000, 5000, 5020, 5020)})
    assert "lies on the tissue" in vicinity("teach", slide, elsewhere, "-o", taught, "--model", model.path, status=1)


def test_train_a_classifier_then_classify(vicinity, tmp_path, tiny_model, brief_classifier_training):
    table, trained, scores = write_cohort(tmp_path), tmp_path / "c.safetensors", tmp_path / "scores.csv"
    report = json.loads(
        vicinity("train-classifier", table, "-o", trained, "--model", tiny_model.path, "--folds", 2, "--json")
    )
    assert report["auc"] == report["accuracy"] == report["macro_f1"] == 1 and len(report["baselines"]) == 3
    assert json.loads(vicinity("info", trained, "--json"))["classes"] == ["dark", "pale"]
    (tmp_path / "=broken.svs").touch()
    assert "broken.svs" in vicinity("classify", tmp_path, "--model", trained, "-o", scores, status=1)
    rows = list(csv.DictReader(scores.read_text("utf-8-sig").splitlines()))
    assert rows[0]["slide"] == "'=broken.svs" and [row["predicted"] for row in rows] == [
        "",
        *["dark"] * 3,
        *["pale"] * 3,
    ]
    assert "vicinity classify" in vicinity("segment", tmp_path, "-o", tmp_path, "--model", trained, status=1)
    assert "train-classifier" in vicinity("classify", tmp_path, "--model", "starter", "-o", scores, status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["segmnet"], 1, "no such file or command"),
        (["segment"], 2, "Missing argument"),
        (["info", "gone.svs"], 1, "gone.svs"),
    ],
)
def test_mistakes_get_one_line(vicinity, arguments, status, cause):
    (line,) = vicinity(*arguments, status=status).splitlines()
    assert cause in line


def test_the_demo_finds_each_kind_of_tissue_in_the_sample(vicinity, tmp_path):
    vicinity("demo", "-o", tmp_path)
    regions = loaded_as_qupath_would(tmp_path / "synthetic-sample.geojson")
    kinds = paint_sample()[1][::16, ::16]
    rows, cols = np.indices(kinds.shape) * 16
    found = np.zeros_like(kinds)
    for properties, shape in regions:
        found[shapely.contains_xy(shape, cols, rows)] = KINDS.index(properties["classification"]["name"])
    recall = {name: (found[kinds == kind] == kind).mean() for kind, name in enumerate(KINDS)}
    assert min(recall.values()) > 0.6, recall
    with Image.open(tmp_path / "synthetic-sample.png") as picture:
        assert picture.width == 1536
