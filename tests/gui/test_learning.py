"""Teaching, review, training and cohorts, by mouse and keys."""

from unittest.mock import patch

import pytest
import shapely
from PySide6.QtWidgets import QDialog, QFileDialog, QPushButton, QSpinBox

from tests.gui.driver import typing
from tests.support import DABS, three_tissues, write_cohort, write_regions, write_slide
from vicinity_desktop.gui import library
from vicinity_desktop.gui.panels.slide_list import state_of
from vicinity_desktop.slides.slide import Slide


@pytest.fixture
def teacher(new_window, tmp_path):
    """A slide with dabs of three new classes, which was never segmented."""
    user = new_window().open(write_slide(tmp_path / "a.tif", three_tissues()))
    user.window.opening.open([write_regions(tmp_path / "dabs.geojson", DABS)])
    user.until(lambda: user.areas)
    return user


def proposed(user):
    return {name: area for (name, state), area in user.idle().areas.items() if state == "proposed"}


def test_teaching_updates_the_proposals_can_be_undone_and_carries_over(teacher, new_window, tmp_path):
    drawn, actions = teacher.areas, teacher.window.commands.actions
    actions["Keep only the classes I drew"].trigger()
    teacher.keys("T")
    assert proposed(teacher) == pytest.approx(dict.fromkeys(DABS, 48_000), rel=0.12)
    assert drawn.items() <= teacher.areas.items()
    teacher.keys("Ctrl+Z")
    assert not proposed(teacher).keys() & DABS.keys() and drawn.items() <= teacher.areas.items()
    teacher.keys("T")
    teacher.idle().window.close()

    later = new_window().open(write_slide(tmp_path / "b.tif", three_tissues(seed=4))).segment()
    assert min(proposed(later)[name] for name in DABS) > 30_000
    with later.answering(typing("../<b>lab")):
        later.window.commands.actions["Save as a model…"].trigger()
    later.until(lambda: "lab" in later.window.segmenting.model_name)
    assert [path.stem for path in library.kept("models")] == ["___b_lab"]
    assert "Pale" in later.window.segmenting.opened.card.class_names


def test_live_mode_teaches_after_each_stroke(new_window, tmp_path):
    user = new_window().open(write_slide(tmp_path / "a.tif", three_tissues())).segment()
    before = proposed(user)
    with user.answering(typing("Dark")):
        next(each for each in user.window.class_panel.findChildren(QPushButton) if each.text() == "Add…").click()
    user.settle().keys("Shift+T", "B")
    user.drag((230, 60), (340, 200))
    assert proposed(user)["Dark"] > 25_000
    user.keys("Ctrl+Z")
    user.until(lambda: proposed(user) == before)


def test_teaching_with_no_strokes_says_what_to_do(user):
    user.keys("T")
    assert "Paint a few strokes" in user.idle().window.status.currentMessage()


def test_review_leads_to_an_area_that_one_key_settles(user, halves_path):
    user.segment().keys("A")
    plain = user.settle().canvas.picture().copy(0, 0, 800, 500)
    user.keys("U")
    user.until(lambda: user.canvas.picture().copy(0, 0, 800, 500) != plain)
    user.keys("A", "B", "N")
    user.until(lambda: user.selected)
    (first,) = user.selected
    assert shapely.box(*user.canvas.camera.box).contains(first.shape)
    user.keys("Y", "N")
    user.until(lambda: user.selected and user.selected[0].seed != first.seed)
    (second,) = user.selected
    names = [tissue.name for tissue in user.workspace.classes]
    (other, *_) = set(names) - {first.identity.class_name, second.identity.class_name}
    user.keys(str(names.index(other) + 1))
    reviewed = {name: area for (name, state), area in user.areas.items() if state == "accepted"}
    assert reviewed == pytest.approx({first.identity.class_name: first.area_px2, other: second.area_px2}, abs=2)
    user.until(user.window.teach_panel.reviewed.value)
    assert not user.open(halves_path).selected  # with the layer still on


def test_a_model_is_trained_while_the_user_annotates(teacher, tiny_model):
    window = teacher.window
    window.segmenting.choose_model(tiny_model.path)
    teacher.until(lambda: window.segmenting.opened == tiny_model)
    window.train()
    dialog = window.training_dialog
    teacher.until(dialog.start.isEnabled)
    assert sorted(dialog.choices.class_names) == sorted(DABS)
    dialog.choices.minutes.setValue(0.1)
    dialog.start.click()
    teacher.activate()
    before = teacher.areas
    teacher.keys("B")
    teacher.click((300, 20))
    assert teacher.areas != before and window.training.running
    teacher.until(dialog.use.isVisible)
    assert dialog.curves.points["loss"] and "areas" in dialog.state.text()
    dialog.use.click()
    teacher.until(lambda: sorted(window.segmenting.opened.card.class_names) == sorted(DABS))
    assert teacher.workspace.preferences.get("previous_model", "") == str(tiny_model.path)


def test_a_cohort_is_segmented_classified_and_sorted(new_window, tmp_path, tiny_model):
    table = write_cohort(tmp_path)
    (tmp_path / "torn.svs").touch()
    user = new_window().open(tmp_path / "pale 0.tif")
    window, cohort, slides = user.window, user.window.cohort, user.window.opening.slide_list
    window.segmenting.choose_model(tiny_model.path)
    user.until(lambda: len(slides.paths) == 7 and window.segmenting.opened == tiny_model)
    window.commands.actions["Segment all slides"].trigger()
    user.until(lambda: not cohort.task.running and user.areas)
    assert "6 of 7" in window.banner.text.text() and "torn.svs" in window.banner.text.text()
    with Slide(tmp_path / "dark 2.tif") as slide:
        assert state_of(slide.fingerprint) == "Segmented"

    def without_scores(dialog):
        next(box for box in dialog.findChildren(QSpinBox) if box.value() == 4).setValue(1)
        dialog.accept()

    with patch.object(QFileDialog, "getOpenFileNames", return_value=([str(table)], "")), user.answering(without_scores):
        cohort.train()
    user.until(lambda: not cohort.task.running)
    next(each for each in window.findChildren(QDialog) if each.isVisible()).accept()
    user.until(lambda: len(cohort.verdicts) == 7 and not cohort.task.running)
    cohort.sort_by("pale")
    assert [path.name[:4] for path in slides.paths] == [*["pale"] * 3, *["dark"] * 3, "torn"]
    user.until(lambda: "pale 0." in slides.item(0).text().splitlines()[-1])
    user.activate()
    plain = user.color_at((30, 30)), user.color_at((160, 100))
    user.keys("Shift+U")
    user.until(lambda: (user.color_at((30, 30)), user.color_at((160, 100))) != plain)
    cohort.propose_important()
    assert user.areas["Important: pale", "proposed"] == 64 * 64
