"""Annotations, tables and pictures going in and out of the window."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QBuffer, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QCheckBox, QListWidget, QListWidgetItem, QRadioButton, QWidget

from vicinity_desktop.annotations.areas import areas_csv, class_areas
from vicinity_desktop.annotations.classes import UNCLASSIFIED_COLOR
from vicinity_desktop.annotations.content import Content
from vicinity_desktop.annotations.formats.collecting import AnnotationFile
from vicinity_desktop.annotations.formats.export import Exported, choose, export_geojson
from vicinity_desktop.annotations.formats.reading import ANNOTATION_SUFFIXES, read_annotations
from vicinity_desktop.annotations.importing import Imported, count_outside, import_file, other_frame, placed_on
from vicinity_desktop.annotations.regions import State
from vicinity_desktop.errors import OutputError
from vicinity_desktop.files import write_atomically
from vicinity_desktop.gui import dialogs
from vicinity_desktop.gui.jobs import Worker
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.session import Session
from vicinity_desktop.gui.theme import label, swatch
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.slides.formats import slide_stem


class Exchange:
    """Its worker outlives the slide, so switching slides never drops an export."""

    def __init__(
        self, parent: QWidget, workspace: Workspace, segmenting: Segmenting, ensure_mpp: Callable[[], bool]
    ) -> None:
        self._segmenting = segmenting
        self._parent, self._workspace, self._ensure_mpp = parent, workspace, ensure_mpp
        self._worker = Worker("files", workspace.failed.emit)

    def _folder(self, session: Session) -> Path:
        return Path(self._workspace.preferences.get("export_folder", session.slide.path.parent))

    def _target(self, session: Session, title: str, ending: str) -> Path | None:
        path = dialogs.ask_target(
            self._parent, title, self._folder(session) / f"{slide_stem(session.slide.path)}{ending}"
        )
        if path:
            self._workspace.preferences.set("export_folder", str(path.parent))
        return path

    def _write[T](self, session: Session, write: Callable[[Content], T], then: Callable[[T], object]) -> None:
        """With every edit made so far."""
        session.run(lambda _: self._worker.submit(partial(write, session.document.content), then))

    def export_annotations(self) -> None:
        if not (session := self._workspace.session):
            return
        everything = QRadioButton("Everything, proposals included")
        everything.setChecked(True)
        reviewed = QRadioButton("Only what I drew or accepted")
        classes = QListWidget()
        colors = {tissue.name: tissue.color for tissue in self._workspace.classes} | {None: UNCLASSIFIED_COLOR}
        for name, color in colors.items():
            QListWidgetItem(swatch(color), name or "No class", classes).setCheckState(Qt.CheckState.Checked)
        widgets: list[QWidget] = [everything, reviewed, label("Classes", "heading"), classes]
        if self._segmenting.running:
            widgets.append(label("The model is still running. The file will hold what there is so far."))
        widgets.append(label("In QuPath, open the slide and drop the file on it.", "hint"))
        if not dialogs.ask(self._parent, "Export to QuPath", widgets, "Export…"):
            return
        reviewed_only = reviewed.isChecked()
        chosen = [name for row, name in enumerate(colors) if classes.item(row).checkState() == Qt.CheckState.Checked]
        if not (path := self._target(session, "Export to QuPath", ".geojson")):
            return

        def write(content: Content) -> Exported:
            regions = choose(
                content.regions(), reviewed_only=reviewed_only, classes=chosen if len(chosen) < len(colors) else None
            )
            if not regions:
                raise OutputError(
                    f"{path}: not written, as there is no such region. Segment, draw or accept some first."
                )
            return export_geojson(regions, content.classes, path, overwrite=True)

        def report(result: Exported) -> None:
            left_out = f" Left out {result.too_small} smaller than a pixel." * bool(result.too_small)
            self._workspace.told.emit(f"Exported {result.written} regions to {path}.{left_out}")

        self._write(session, write, report)

    def export_areas(self) -> None:
        session = self._workspace.session
        if session and self._ensure_mpp() and (path := self._target(session, "Export the areas", "-areas.csv")):
            mpp, name = session.slide.require_mpp(), session.slide.path.name
            self._write(
                session,
                lambda content: write_atomically(path, areas_csv(class_areas(content, mpp), name), overwrite=True),
                lambda _: self._workspace.told.emit(f"Saved {path}."),
            )

    def save_picture(self, picture: QImage) -> None:
        if (session := self._workspace.session) and (path := self._target(session, "Save the view", "-view.png")):

            def write() -> None:
                buffer = QBuffer()
                picture.save(buffer, "PNG")  # type: ignore[call-overload]
                write_atomically(path, bytes(buffer.data().data()), overwrite=True)

            self._worker.submit(write, lambda _: self._workspace.told.emit(f"Saved {path}."))

    def browse_annotations(self) -> None:
        if session := self._workspace.session:
            for path in dialogs.ask_files(
                self._parent, "Import annotations", session.slide.path.parent, "Annotations", ANNOTATION_SUFFIXES
            ):
                self.import_annotations(path)

    def import_annotations(self, path: Path) -> None:
        if not (session := self._workspace.session):
            self._workspace.warned.emit(f"{path.name}: open the slide that it was drawn on first.")
            return
        slide = session.slide

        def inspect() -> tuple[AnnotationFile, int, bool]:
            file = read_annotations(path)
            return file, count_outside(placed_on(file, slide), slide), other_frame(file, slide) is not None

        self._workspace.told.emit(f"Reading {path.name}…")
        self._worker.submit(inspect, lambda found: self._confirm(session, path, *found))

    def _confirm(self, session: Session, path: Path, file: AnnotationFile, outside: int, curable: bool) -> None:
        if self._workspace.session is not session:
            return
        slide, widgets = session.slide, list[QWidget]()
        proposals = sum(region.identity.state is State.PROPOSED for region in file.regions)
        cure = QCheckBox("Correct for the slide's bounds offset ({}, {} px)".format(*slide.offset_px))
        cure.setChecked(curable)
        reviewed = QCheckBox("I have reviewed them: import them as accepted")
        if outside:
            doubt = "The offset of the scanned area would explain it." if curable else "Were they drawn on another?"
            widgets += [
                label(f"{outside} of {len(file.regions)} regions reach outside this slide. {doubt}"),
                *[cure] * curable,
            ]
        if proposals:
            widgets += [label(f"{proposals} regions are a model's proposals that nobody has changed."), reviewed]
        if widgets and not dialogs.ask(self._parent, f"Import {path.name}", widgets, "Import"):
            self._workspace.told.emit("")
            return
        cured, accepted = cure.isChecked(), reviewed.isChecked()

        def work(_: object) -> Imported:
            read = read_annotations(path, reviewed=True) if accepted else file
            placed = (other_frame(read, slide) if cured else None) or placed_on(read, slide)
            return session.document.edit("Import", lambda draft: import_file(draft, placed))

        def report(result: Imported) -> None:
            counts = f"{path.name}: {result.added} added, {result.replaced} replaced, {result.unchanged} already there."
            self._workspace.told.emit(counts)
            if notes := file.notes():
                self._workspace.warned.emit(" ".join([counts, *notes]))

        session.run(work, report)

    def close(self) -> None:
        """Waits for files that are being written."""
        self._worker.stop(finish_queue=True)
        self._worker.join()
