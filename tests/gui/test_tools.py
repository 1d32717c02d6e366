import math

import pytest
import shapely
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QPushButton

from tests.gui.driver import ALT, LEFT, SHIFT, typing

HALF = 240_000
PROPOSED = {("Tumor", "proposed"): HALF, ("Stroma", "proposed"): HALF}
STROKE = 100 * 50 + math.pi * 25**2


def about(area):
    return pytest.approx(area, rel=0.03)


def test_the_brush_paints_erases_and_is_undone(editor):
    editor.keys("B", "2")
    editor.drag((100, 100), (150, 100), (200, 100))
    editor.drag((100, 300), (200, 300), keys=ALT)
    painted = editor.areas
    assert painted["Stroma", "drawn"] == about(STROKE)
    assert HALF - painted["Tumor", "proposed"] == about(2 * STROKE)
    editor.keys("Ctrl+Z", "Ctrl+Z")
    assert editor.areas == PROPOSED
    editor.keys("Ctrl+Shift+Z", "Ctrl+Shift+Z")
    assert editor.areas == painted


def test_the_brush_has_a_size_and_choosing_its_class_spares_the_selection(editor):
    editor.click((100, 100))
    editor.keys("B", "2", "]", "]")
    editor.click((100, 100))
    assert editor.areas["Stroma", "drawn"] == about(math.pi * (25 * 1.25**2) ** 2)
    assert ("Stroma", "accepted") not in editor.areas


def test_the_wand_paints_within_its_reach(editor):
    editor.keys("W", "2")
    editor.click((200, 300))
    assert 50 < editor.areas["Stroma", "drawn"] < math.pi * 76**2


def test_polygons_by_clicks_and_freehand(editor):
    editor.keys("P")
    for corner in ((500, 100), (600, 100), (700, 50)):
        editor.click(corner)
    editor.keys("Backspace")
    editor.double_click((600, 200))
    assert editor.areas["Tumor", "drawn"] == about(5000)
    editor.keys("P")
    editor.drag((500, 300), (600, 300), (600, 400), (500, 400))
    assert editor.areas["Tumor", "drawn"] == about(15000)


def test_escape_drops_a_shape_in_hand(editor):
    editor.keys("P")
    editor.click((500, 100))
    editor.click((600, 100))
    editor.click((600, 200))
    editor.keys("Esc", "Return")
    assert editor.areas == PROPOSED


def test_a_rectangle_stays_on_the_slide_and_takes_a_class_by_key(editor):
    editor.keys("R")
    editor.drag((100, 100), (-20, 200))
    editor.keys("2")
    assert editor.areas["Stroma", "drawn"] == about(10000)
    assert editor.window.selection_panel.title.text() == "Stroma, drawn"


def test_select_accept_name_and_delete(editor):
    editor.click((100, 100))
    editor.keys("Y", "Return")
    panel = editor.window.selection_panel
    editor.until(panel.name.hasFocus)
    QTest.keyClicks(panel.name, "<b>main 1</b>\r")
    (picked,) = editor.selected
    assert (picked.identity.name, picked.identity.state, panel.facts.text()) == (
        "<b>main 1</b>",
        "accepted",
        "0.240 mm²",
    )
    editor.keys("Del")
    assert editor.areas == {("Stroma", "proposed"): HALF}


def test_split_then_merge(editor):
    editor.keys("S")
    editor.drag((-15, 200), (200, 200), (420, 200))
    editor.click((100, 100))
    assert editor.selected[0].area_px2 == about(80_000)
    editor.click((600, 100), SHIFT)
    editor.keys("Ctrl+M")
    assert editor.areas == {("Tumor", "accepted"): about(320_000), ("Tumor", "proposed"): about(160_000)}


def test_vertices_are_moved_added_and_deleted(editor):
    editor.keys("R")
    editor.drag((100, 100), (300, 300))
    editor.keys("E")
    editor.settle().drag((300, 300), (300, 400))
    assert editor.areas["Tumor", "drawn"] == about(50000)
    editor.drag((200, 100), (200, 50))
    assert editor.areas["Tumor", "drawn"] == about(55000)
    editor.click((200, 50), ALT)
    assert len(shapely.get_coordinates(editor.selected[0].shape)) == 5


def test_accept_all_in_view(editor):
    editor.wheel((200, 300), 9)
    editor.keys("Shift+Y")
    assert editor.areas["Tumor", "accepted"] == about(shapely.box(*editor.canvas.camera.box).area)


def test_fill_holes_asks_for_a_size(editor):
    editor.keys("B")
    editor.drag((100, 100), (300, 100), (300, 300), (100, 300), (100, 100))
    before = editor.areas["Tumor", "drawn"]
    editor.keys("M")
    editor.click((100, 100))
    with editor.answering(typing("30000")):
        editor.window.commands.actions["Fill holes…"].trigger()
    assert editor.areas["Tumor", "drawn"] - before == about(150**2)


def test_the_context_menu_sets_a_class(editor):
    editor.click((100, 100), button=Qt.MouseButton.RightButton)
    editor.until(QApplication.activePopupWidget)
    menu = QApplication.activePopupWidget()
    classes = menu.actions()[0].menu()
    classes.aboutToShow.emit()
    classes.actions()[1].trigger()
    menu.close()
    assert editor.areas["Stroma", "accepted"] == HALF


def test_the_class_table_is_live_and_adds_and_hides_classes(editor):
    panel = editor.window.class_panel
    table = panel.table
    editor.until(lambda: [table.topLevelItem(0).text(column) for column in (0, 2, 3)] == ["Tumor", "0.240", "50.0"])
    with editor.answering(typing("<i>Nerve</i>")):
        next(button for button in panel.findChildren(QPushButton) if button.text() == "Add…").click()
    editor.settle().keys("R")
    editor.drag((0, 0), (400, 300))
    editor.until(
        lambda: (
            (table.topLevelItem(2).text(0), table.topLevelItem(2).text(3)[:2])
            in (("<i>Nerve</i>", "25"), ("<i>Nerve</i>", "24"))
        )
    )
    row = table.visualItemRect(table.topLevelItem(1))
    QTest.mouseClick(table.viewport(), LEFT, pos=row.adjusted(10, row.height() // 2, 0, 0).topLeft())
    editor.click((600, 300))
    assert editor.workspace.look.hidden == {"Stroma"} and not editor.selected
