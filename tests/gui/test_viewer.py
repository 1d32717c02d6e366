import numpy as np
import pytest
import tifffile
from PIL import Image
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QNativeGestureEvent, QPointingDevice
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.gui.driver import LEFT, NONE, typing
from tests.support import tissue_pixels, write_slide
from vicinity_desktop.gui.view.instruments import overview_rect, scale_bar


def test_the_slide_shows_where_the_camera_says(new_window, tmp_path):
    pixels = np.full((1500, 2500, 3), 200, np.uint8)
    pixels[1200:1220, 2100:2120] = 0, 0, 255
    user = new_window().open(write_slide(tmp_path / "mark.tif", pixels, steps=(1, 4)))
    assert user.window.windowTitle().startswith("mark.tif")
    for notches in (0, 3, 6):
        before = user.on_screen((2110, 1210))
        user.wheel((2110, 1210), notches)
        user.canvas.viewport().repaint()
        assert (user.settle().on_screen((2110, 1210)) - before).manhattanLength() <= 4
        assert user.color_at((2110, 1210)) == (0, 0, 255) and user.color_at((2110, 1235)) == (200, 200, 200)


def test_panning_pinching_and_the_overview_move_the_camera(editor):
    canvas = editor.canvas
    editor.drag((400, 300), (380, 290), (300, 250))
    assert (canvas.camera.x, canvas.camera.y) == pytest.approx((500, 350), abs=1)
    at, device = QPointF(50, 50), QPointingDevice.primaryPointingDevice()
    pinch = QNativeGestureEvent(Qt.NativeGestureType.ZoomNativeGesture, device, 2, at, at, at, 1.0, QPointF())
    QApplication.sendEvent(canvas.viewport(), pinch)
    assert canvas.camera.scale == pytest.approx(0.5)
    QTest.mouseClick(
        canvas.viewport(), LEFT, pos=overview_rect(canvas.camera, editor.workspace.session.slide).center().toPoint()
    )
    assert (canvas.camera.x, canvas.camera.y) == pytest.approx((400, 300), abs=6)


def test_magnification_scale_bar_and_ruler_agree(editor):
    status = editor.window.status
    status.zooms["20×"].click()
    assert status.magnification.text() == "20×" and scale_bar(editor.canvas.camera, 1) == (pytest.approx(100), "50 µm")
    editor.keys("L")
    editor.drag((400, 300), (430, 340))
    assert editor.canvas.tool.reading == "50 µm"


def test_holding_h_hides_the_overlays_and_space_pans(editor):
    editor.canvas.viewport().repaint()
    tinted, tissue = (
        editor.settle().color_at((200, 300)),
        tissue_pixels(800, 600)[298:303, 198:203].reshape(-1, 3).tolist(),
    )
    QTest.keyPress(editor.canvas, Qt.Key.Key_H)
    assert list(editor.color_at((200, 300))) in tissue and list(tinted) not in tissue
    QTest.keyRelease(editor.canvas, Qt.Key.Key_H)
    assert editor.color_at((200, 300)) == tinted
    editor.keys("B")
    QTest.keyPress(editor.canvas, Qt.Key.Key_Space)
    editor.drag((400, 300), (300, 300))
    assert editor.canvas.camera.x == pytest.approx(500, abs=1) and len(editor.areas) == 2


def test_the_view_is_saved_with_its_scale_bar(editor, tmp_path):
    with editor.saving_to(tmp_path / "view"):
        editor.keys("Ctrl+P")
    editor.until((tmp_path / "view.png").exists)
    with Image.open(tmp_path / "view.png") as picture:
        assert picture.size == editor.canvas.viewport().size().toTuple()
        assert picture.convert("RGB").getpixel((60, picture.height - 20)) == (32, 32, 32)


def test_a_dropped_slide_opens_with_its_folder_and_is_remembered(new_window, slide_path, halves_path):
    (slide_path.parent / "broken.svs").write_bytes(b"nothing")
    user, dropped = new_window(), QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(str(slide_path))])
    user.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, dropped, LEFT, NONE))
    rows = user.window.opening.slide_list
    expected = ["broken.svs\nCannot be read", "halves.tif\nPartly segmented", "slide.tif\nNew"]
    user.until(lambda: [rows.item(row).text() for row in range(rows.count())] == expected)
    user.keys("PgUp")
    user.until(lambda: user.window.windowTitle().startswith("halves.tif"))
    user.keys("PgUp")
    assert "broken.svs" in user.take_error() and user.window.windowTitle().startswith("halves.tif")
    assert user.workspace.preferences.recent("slides") == [halves_path, slide_path]


def test_a_missing_resolution_is_asked_for_once(new_window, tmp_path):
    path, user = write_slide(tmp_path / "a.tif", tissue_pixels(200, 200), mpp=None), new_window()
    with user.answering(typing("0.25")):
        user.open(path)
    user.settle().window.close()
    assert new_window().open(path).workspace.mpp == 0.25


def test_a_corrupt_tile_is_reported_and_the_rest_shows(new_window, tmp_path):
    path = write_slide(tmp_path / "a.tif", np.full((600, 1000, 3), 99, np.uint8), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[0])
        file.write(b"damage")
    user = new_window().open(path)
    assert "cannot be read" in user.window.banner.text.text() and user.color_at((800, 300)) == (99, 99, 99)
