import json
import subprocess
import sys
import threading

import pytest
import shapely
from PySide6.QtWidgets import QCheckBox, QLabel, QPushButton, QRadioButton, QToolButton

from tests.gui.driver import pressing
from tests.support import loaded_as_qupath_would, tissue_pixels, write_slide_with_bounds
from vicinity_desktop.cli.main import run
from vicinity_desktop.inference.process import ProcessSegmenter
from vicinity_desktop.inference.segmentation import Segmenter


class Held(Segmenter):
    """Waits at the start of a run until it is cancelled, and then delivers its outlines all the same."""

    started = threading.Event()

    def run(self, slide, request, monitor):
        tiles = Segmenter(self.model).segment(slide)
        self.started.set()
        monitor.cancel.wait()
        request.on_tile(tiles[0])
        monitor.check()


def test_the_window_opens_without_torch():
    program = "import sys, vicinity_desktop.cli.main, vicinity_desktop.gui.app; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_the_window_exports_what_the_command_writes(new_window, slide_path, tmp_path, model):
    user = new_window(make_segmenter=ProcessSegmenter).open(slide_path).segment()
    assert user.window.status.device.text() == "CPU"
    with user.answering(saving_to=tmp_path / "window.geojson"):
        user.keys("Ctrl+E")
    user.until((tmp_path / "window.geojson").exists)
    assert run(["segment", str(slide_path), "-o", str(tmp_path), "--model", str(model.path)]) == 0
    assert (tmp_path / "window.geojson").read_bytes() == (tmp_path / "slide.geojson").read_bytes()


def test_a_drawn_area_is_segmented_alone(user):
    user.keys("Shift+R")
    user.drag((100, 100), (300, 200))
    user.until(lambda: not user.window.segmenting.running)
    assert sum(user.areas.values()) == pytest.approx(20000, rel=0.03)


@pytest.mark.parametrize("how", ["cancel", "switch", "close"])
def test_a_run_can_be_left_at_any_time(new_window, slide_path, halves_path, how):
    Held.started.clear()
    user = new_window(make_segmenter=Held).open(slide_path)
    user.keys("Ctrl+Return", "B")
    user.click((300, 200))
    user.until(Held.started.is_set)
    if how == "cancel":
        user.window.status.run.cancel.click()
    elif how == "switch":
        assert set(user.open(halves_path).areas.values()) == {240_000}
    else:
        user.window.close()
    user.until(lambda: not user.window.segmenting.running)
    assert ("Tumor", "drawn") in new_window().open(slide_path).areas


def test_attention_on_hover_in_the_inspector_and_over_the_slide(user):
    user.segment().keys("A", "I")
    attention, inspector, plain = user.window.attention, user.window.inspector, user.color_at((230, 100))
    user.until(lambda: attention.maps)
    user.move((300, 200))
    user.until(lambda: attention.focus)
    assert attention.focus.cell == (4, 3) and attention.focus.mean.sum() == pytest.approx(1, abs=0.01)
    assert user.color_at((230, 100)) != plain

    user.click((300, 200))
    user.until(lambda: inspector.findChild(QPushButton))
    inspector.findChild(QToolButton).click()
    assert (
        attention.maps.grid.cell_at(user.canvas.camera.x, user.canvas.camera.y)
        == attention.pinned.most_attended(1)[0][0]
    )
    inspector.findChild(QPushButton).click()
    user.until(lambda: any("The neighbours change" in label.text() for label in inspector.findChildren(QLabel)))

    user.keys("M", "Home")
    before = user.canvas.picture().copy(0, 0, 800, 400)
    user.keys("Shift+I")
    user.until(lambda: user.canvas.picture().copy(0, 0, 800, 400) != before)


def test_another_model_is_chosen_and_a_wrong_file_is_refused(user, tmp_path):
    segmenting = user.window.segmenting
    (tmp_path / "bad.safetensors").write_bytes(b"nothing")
    user.window.opening.open([tmp_path / "bad.safetensors"])
    assert "not a Vicinity model" in user.take_error() and segmenting.model_name.endswith("small.safetensors")
    segmenting.choose_model("starter")
    user.until(lambda: "Adipose" in segmenting.segmenter.model.card.class_names)


def test_a_second_window_sees_the_firsts_edits(editor, new_window, halves_path):
    second = new_window().open(halves_path)
    second.click((100, 100))
    second.keys("Y")
    editor.until(lambda: ("Tumor", "accepted") in editor.areas)


def test_a_failed_save_says_why_and_offers_an_export(user, home, tmp_path):
    (home / "data").mkdir(parents=True, exist_ok=True)
    (home / "data" / "annotations").write_text("in the way")
    user.keys("B")
    user.click((300, 200))
    banner = user.settle().window.banner
    assert banner.isVisible() and "cannot be saved" in banner.text.text()
    with user.answering(pressing("Cancel")):
        assert not user.window.close()
    with user.answering(saving_to=tmp_path / "rescued.geojson"):
        banner.export.click()
    user.until((tmp_path / "rescued.geojson").exists)
    assert len(loaded_as_qupath_would(tmp_path / "rescued.geojson")) == 1
    (home / "data" / "annotations").unlink()
    user.until(banner.isHidden)


def test_only_reviewed_regions_and_the_table_are_exported(editor, tmp_path):
    editor.click((100, 100))
    editor.keys("Y")
    with editor.answering(
        lambda dialog: (dialog.findChildren(QRadioButton)[1].click(), dialog.accept()), saving_to=tmp_path / "a.geojson"
    ):
        editor.keys("Ctrl+E")
    with editor.saving_to(tmp_path / "a.csv"):
        editor.window.exchange.export_areas()
    editor.until((tmp_path / "a.csv").exists)
    assert [shape.area for _, shape in loaded_as_qupath_would(tmp_path / "a.geojson")] == [240_000]
    assert "halves.tif,Tumor,0.240000,50.00,0.240000" in (tmp_path / "a.csv").read_text(encoding="utf-8")


def test_an_import_outside_the_slide_is_cured_by_the_offset(new_window, tmp_path):
    user = new_window().open(write_slide_with_bounds(tmp_path / "a.tif", tissue_pixels(384, 256)))
    (tmp_path / "a.geojson").write_text(json.dumps(shapely.geometry.mapping(shapely.box(500, 300, 600, 380))))
    offered = []
    with user.answering(lambda dialog: (offered.append(dialog.findChild(QCheckBox).text()), dialog.accept())):
        user.window.opening.open([tmp_path / "a.geojson"])
    user.until(lambda: user.areas)
    assert "(256, 128 px)" in offered[0]
    assert user.workspace.session.now.content.regions()[0].shape.bounds == (244, 172, 344, 252)
