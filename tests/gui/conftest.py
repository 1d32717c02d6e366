from unittest.mock import patch

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtWidgets import QApplication

from tests.gui.driver import Driver
from tests.support import propose_halves, tissue_pixels, write_slide
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.preferences import Preferences
from vicinity_desktop.gui.window import Window
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.slides.slide import Slide


@pytest.fixture
def new_window(qtbot, model):
    drivers = []

    def make(**options):
        Preferences().set("model", str(model.path))
        drivers.append(Driver(qtbot, Window(device="cpu", **{"make_segmenter": Segmenter} | options)))
        return drivers[-1]

    yield make
    for driver in drivers:
        with patch.object(dialogs, "choose", return_value="Discard them"):
            driver.window.close()
        driver.window.deleteLater()
    QApplication.processEvents()
    assert [error for driver in drivers for error in driver.errors] == []


@pytest.fixture
def user(new_window, slide_path):
    """A slide with nothing on it."""
    return new_window().open(slide_path)


@pytest.fixture
def halves_path(tmp_path):
    path = write_slide(tmp_path / "halves.tif", tissue_pixels(800, 600))
    with Slide(path) as slide, Document.open(slide.fingerprint) as document:
        propose_halves(document, 800, 600)
    return path


@pytest.fixture
def editor(new_window, halves_path):
    """800 × 600 px at one screen pixel each, with Tumor proposed on the left and Stroma on the right."""
    driver = new_window().open(halves_path)
    driver.canvas.zoom(driver.canvas.camera.scale)
    return driver
