"""Work is never lost."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from shapely import box

from tests.support import STROMA, TUMOR, areas
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.store import store_path
from vicinity_desktop.errors import StoreError

PAINTER = """
import itertools, shapely
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.annotations.document import Document
document = Document.open("slide")
for row in itertools.count(len(document.content.regions())):
    stroke = shapely.box(0, 20 * row, 9000, 20 * row + 10)
    document.edit("Brush", lambda draft: edits.paint(draft, stroke, TissueClass.named("Tumor")))
    print(row + 1, flush=True)
"""


def paint(document, x, tissue=TUMOR):
    document.edit("Brush", lambda draft: edits.paint(draft, box(x, 0, x + 10, 10), tissue))


def stored():
    with Document.open("slide") as document:
        return document.content


def test_an_unloaded_document_loses_nothing_to_the_next_edit(document):
    paint(document, 0)
    document.unload()
    assert not document.content.cells
    paint(document, 20)
    assert areas(stored()) == areas(document.content) == {("Tumor", "drawn"): 200}


def test_a_kill_loses_at_most_the_stroke_in_hand():
    for strokes in (1, 3, 8, 13):
        with subprocess.Popen([sys.executable, "-c", PAINTER], stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline() for _ in range(strokes)]
            process.kill()
            confirmed = int([*lines, *process.stdout][-1])
        regions = stored().regions()
        assert len(regions) in (confirmed, confirmed + 1)
        assert all(region.shape.area == pytest.approx(90000) for region in regions)  # each spans five cells


def test_two_windows_do_not_overwrite_each_other():
    def work(start):
        with Document.open("slide") as document:
            for x in range(start, 1000, 40):
                paint(document, x)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (0, 20)))
    assert len(stored().regions()) == 50


def test_undo_does_not_take_back_another_windows_work(document):
    paint(document, 0)
    with Document.open("slide") as other:
        paint(other, 100, STROMA)
    document.undo()
    assert areas(stored())["Stroma", "drawn"] == 100


def test_a_failed_save_says_why_keeps_the_edit_and_stores_it_later(home, document):
    home.mkdir()
    (home / "data").write_text("in the way")
    paint(document, 0)
    assert "cannot be saved" in str(document.save_error) and len(document.content.regions()) == 1
    (home / "data").unlink()
    paint(document, 100)
    assert document.save_error is None and len(stored().regions()) == 2


def test_a_full_disk_loses_nothing(document):
    paint(document, 0)
    document._store._db.execute("PRAGMA max_page_count=1")
    document.edit("Brush", lambda draft: edits.paint(draft, box(0, 100, 400000, 200), TUMOR))
    assert "full" in str(document.save_error) and len(stored().regions()) == 1
    document._store._db.execute("PRAGMA max_page_count=100000")
    paint(document, 50)
    assert len(stored().regions()) == 3


def test_an_edit_that_fails_changes_nothing(document):
    with pytest.raises(ZeroDivisionError):
        document.edit("Brush", lambda draft: (edits.paint(draft, box(0, 0, 9, 9), TUMOR), 1 / 0))
    assert not document.content.regions() and not stored().regions() and document.undo_label is None


def test_a_store_from_a_newer_version_is_left_alone(document):
    paint(document, 0)
    with closing(sqlite3.connect(store_path("slide"))) as db:
        db.execute("PRAGMA user_version=99")
    with pytest.raises(StoreError, match="newer Vicinity"):
        stored()


def test_format_1_opens_whole():
    store_path("slide").parent.mkdir(parents=True)
    with closing(sqlite3.connect(store_path("slide"))) as db:
        db.executescript(Path(__file__).with_name("store-format-1.sql").read_text())
    content = stored()
    assert areas(content) == {
        ("Tumor", "proposed"): 5_980_000,
        ("Stroma", "accepted"): 5_990_000,
        ("Necrosis", "drawn"): 20000,
    }
    assert content.pick(2000, 50).identity.name == "Focus"
