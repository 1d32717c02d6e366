import gc
import threading

import psutil
import shapely
from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QApplication, QLabel, QMessageBox

from tests.gui.driver import pressing
from tests.support import spoil_tile, tissue_pixels, write_regions, write_slide
from vicinity_desktop.annotations.store import store_path
from vicinity_desktop.gui.session import Session


def test_fifty_slides_leave_nothing_behind(new_window, tmp_path):
    user, process, counts = new_window(), psutil.Process(), []
    for seed in range(50):
        user.open(write_slide(tmp_path / f"{seed}.tif", tissue_pixels(128, 64, seed))).segment()
        if seed in (9, 49):
            user.until(lambda: not any(thread.name == "closing" for thread in threading.enumerate()))
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
            gc.collect()
            sessions = sum(type(each) is Session for each in gc.get_objects())
            objects = len(user.window.findChildren(QObject))
            counts.append(
                (
                    sessions,
                    threading.active_count(),
                    len(process.open_files()),
                    objects,
                    process.memory_info().rss / 2e7,
                )
            )
    assert all(late <= early + 4 for early, late in zip(*counts, strict=True)), counts


def test_the_rest_of_a_slide_with_a_corrupt_tile_shows_and_segments(new_window, tmp_path):
    user = new_window().open(
        spoil_tile(write_slide(tmp_path / "a.tif", tissue_pixels(640, 512), compression="zlib"), 7)
    )
    user.until(lambda: "damaged" in user.window.banner.text.text())
    assert user.color_at((100, 100))[1] < 200
    assert 0.8 < sum(user.segment().areas.values()) / (640 * 512) < 0.96


def test_a_bad_slide_leaves_the_open_one(editor, tmp_path):
    (tmp_path / "ba.svs").write_bytes(b"II*\0")
    editor.window.opening.open([tmp_path / "ba.svs"])
    assert "ba.svs" in editor.take_error() and editor.areas


def test_a_damaged_store_comes_back_with_a_notice(new_window, slide_path):
    user = new_window().open(slide_path)
    user.keys("B")
    user.click((300, 200))
    drawn, path = user.areas, store_path(user.workspace.session.slide.fingerprint)
    user.window.close()
    path.write_bytes(b"?" * 9000)
    later = new_window().open(slide_path)
    later.until(lambda: "backup" in later.window.banner.text.text())
    assert later.areas == drawn


def test_an_unexpected_error_offers_its_log_and_keeps_the_work(editor):
    before = editor.areas
    editor.workspace.edit("Fail", lambda *_: 1 / 0)
    editor.until(lambda: editor.errors)
    editor.errors.clear()
    pressing("Copy the log")(editor.window.findChild(QMessageBox))
    assert "ZeroDivisionError" in QApplication.clipboard().text() and editor.areas == before


def test_names_that_look_like_html_stay_text(user, tmp_path):
    name = "<img src=x><b>=1+1"
    user.window.opening.open([write_regions(tmp_path / "a.geojson", {name: shapely.box(0, 0, 300, 300)})])
    user.until(lambda: user.areas)
    user.click((100, 100))
    user.keys("T")
    showing = [each for each in user.idle().window.findChildren(QLabel) if name in each.text()]
    assert len(showing) >= 2 and all(each.textFormat() == Qt.TextFormat.PlainText for each in showing)
