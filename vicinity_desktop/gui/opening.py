"""Opening whatever the user names or drops, and asking for a resolution where a slide has none."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from vicinity_desktop.annotations.formats.reading import ANNOTATION_SUFFIXES
from vicinity_desktop.errors import SlideError
from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.exchange import Exchange
from vicinity_desktop.gui.library import MODEL_SUFFIX
from vicinity_desktop.gui.panels.slide_list import SlideList
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.slides.formats import SLIDE_SUFFIXES, slides_in
from vicinity_desktop.slides.sample import sample_slide
from vicinity_desktop.slides.slide import STATED_MPP


def ask_mpp(parent: QWidget, workspace: Workspace) -> bool:
    if not (session := workspace.session):
        return False
    slide = session.slide
    fact = f"the file states {slide.file_mpp:.4g} µm per pixel" if slide.file_mpp else slide.why_no_mpp
    question = f"{slide.path.name}: {fact}.\n\nHow many µm wide is a pixel?\nAbout 0.5 at 20×, and 0.25 at 40×."
    mpp = dialogs.ask_number(parent, "Resolution", question, slide.mpp, unit="µm", limits=STATED_MPP, decimals=4)
    if mpp and mpp != round(slide.mpp or 0, 4) and workspace.session is session:
        workspace.state_mpp(mpp)
    return slide.mpp is not None


def _first_slide(path: Path) -> Path:
    if not path.is_dir():
        return path
    if not (found := slides_in(path)):
        raise SlideError(f"{path}: this folder holds no slides. Open the folder that they are directly in.")
    return found[0]


class Opening:
    def __init__(self, parent: QWidget, workspace: Workspace, segmenting: Segmenting, exchange: Exchange) -> None:
        self._parent, self._workspace, self._segmenting, self._exchange = parent, workspace, segmenting, exchange
        self.slide_list = SlideList(workspace, self.open_slide)
        self._stated_mpp: dict[Path, float] = {}

    def open(self, paths: Sequence[Path], *, mpp: float | None = None) -> None:
        """Slides, a folder, annotation files or a model. `mpp` holds for these slides while the window is open."""
        annotations = [path for path in paths if path.name.lower().endswith(ANNOTATION_SUFFIXES)]
        models = [path for path in paths if path.suffix.lower() == MODEL_SUFFIX]
        slides = [path.absolute() for path in paths if path not in annotations + models]
        if mpp:
            self._stated_mpp |= dict.fromkeys(slides, mpp)
        for model in models[:1]:
            self._segmenting.choose_model(model)

        def import_all() -> None:
            for path in annotations:
                self._exchange.import_annotations(path)

        if len(slides) > 1 and not any(path.is_dir() for path in slides):
            self.slide_list.show_slides(slides)
        self._open(slides[0], import_all) if slides else import_all()

    def open_slide(self, path: Path) -> None:
        if not (session := self._workspace.session) or session.slide.path != path:
            self._open(path, lambda: None)

    def _open(self, path: Path, then: Callable[[], None]) -> None:
        def opened() -> None:
            if session := self._workspace.session:
                self._workspace.preferences.add_recent("slides", session.slide.path)
                if session.slide.mpp is None:
                    ask_mpp(self._parent, self._workspace)
                then()

        self._workspace.open(lambda: _first_slide(path), mpp=self.stated_mpp(path), then=opened)

    def stated_mpp(self, path: Path) -> float | None:
        return self._stated_mpp.get(path) or self._stated_mpp.get(path.parent)

    def open_sample(self) -> None:
        self._workspace.open(sample_slide, then=self._segmenting.start)

    def step(self, by: int) -> None:
        """To the next or the previous slide of the list."""
        if 0 <= (row := self.slide_list.currentRow() + by) < len(self.slide_list.paths):
            self.open_slide(self.slide_list.paths[row])

    def _last_folder(self, kind: str) -> Path:
        return next((path.parent for path in self._workspace.preferences.recent(kind)), Path.home())

    def browse_slides(self) -> None:
        self.open(
            dialogs.ask_files(self._parent, "Open a slide", self._last_folder("slides"), "Slides", SLIDE_SUFFIXES)
        )

    def browse_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self._parent, "Open a folder", str(self._last_folder("slides"))):
            self.open([Path(folder)])

    def browse_models(self) -> None:
        for path in dialogs.ask_files(
            self._parent, "Open a model", self._last_folder("models"), "Models", [MODEL_SUFFIX]
        )[:1]:
            self._segmenting.choose_model(path)
