import importlib
import os
from contextlib import suppress

import hypothesis
import pytest

from tests import support
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.cli.main import run
from vicinity_desktop.networks.weights import save_model

os.environ["QT_QPA_PLATFORM"] = "offscreen"
os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that share the tests
with suppress(ImportError):  # a bare server lacks Qt's system libraries, and then skips the window's tests
    importlib.import_module("PySide6.QtWidgets")
    pytest_plugins = ["pytestqt.plugin"]
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("VICINITY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    card = support.small_card()
    return save_model(support.random_network(card), card, tmp_path_factory.mktemp("model") / "small.safetensors")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Quick to train."""
    card = support.small_card(encoder="tu-test_resnet")
    return save_model(support.random_network(card), card, tmp_path_factory.mktemp("model") / "tiny.safetensors")


@pytest.fixture
def brief_classifier_training(monkeypatch):
    monkeypatch.setattr("vicinity_desktop.learning.cohorts.fitting._FEWEST_STEPS", 15)


@pytest.fixture
def vicinity(capsys):
    def call(*arguments, status=0):
        """Returns standard output, or on failure standard error."""
        actual, printed = run(list(map(str, arguments))), capsys.readouterr()
        assert actual == status, printed.err
        return printed.err if status else printed.out

    return call


@pytest.fixture
def slide_path(tmp_path):
    """All tissue: 10 × 7 of the small model's patches, the last ones cut short."""
    return support.write_slide(tmp_path / "slide.tif", support.tissue_pixels(600, 420))


@pytest.fixture
def document():
    with Document.open("slide") as opened:
        yield opened
