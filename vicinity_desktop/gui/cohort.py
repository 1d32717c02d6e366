"""Work on all the slides of the list: segmenting them, and classifying them with NATMIL."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QLineEdit, QSpinBox, QWidget

from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.classes import TissueClass, clean_class_name
from vicinity_desktop.apart import Line
from vicinity_desktop.errors import Cancelled
from vicinity_desktop.files import write_atomically
from vicinity_desktop.gui import dialogs, errands, library
from vicinity_desktop.gui.jobs import Worker
from vicinity_desktop.gui.opening import Opening
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.tasks import Task
from vicinity_desktop.gui.theme import form, label, table_of
from vicinity_desktop.gui.view.layers import MakeDrawing, SlideWide
from vicinity_desktop.gui.view.tint import Tint
from vicinity_desktop.gui.workspace import Workspace
from vicinity_desktop.inference.classification import Verdict, scores_csv
from vicinity_desktop.inference.segmentation import Request
from vicinity_desktop.learning.reports import classifier_table
from vicinity_desktop.networks.classifier_card import ClassifierFile

_SIMCLR_STEPS = 300
_NAMED = 3


class Cohort(QObject):
    changed = Signal()
    """There is another classifier, or another verdict."""

    def __init__(self, parent: QWidget, workspace: Workspace, segmenting: Segmenting, opening: Opening) -> None:
        super().__init__(parent)
        self._parent, self._workspace, self._segmenting, self._opening = parent, workspace, segmenting, opening
        self._list = opening.slide_list
        self.task = Task(workspace)
        self.classifier: ClassifierFile | None = None
        self.verdicts: dict[Path, Verdict | None] = {}
        self.layer = SlideWide(
            self._prepare_layer,
            "Turquoise: the tiles that speak most for the slide's class.",
            "Classify the slides first.",
        )
        self._files = Worker("classifier", workspace.failed.emit)
        self._notes: list[str] = []

    @property
    def verdict(self) -> Verdict | None:
        """On the open slide."""
        session = self._workspace.session
        return self.verdicts.get(session.slide.path.absolute()) if session else None

    def _failed(self, error: Exception) -> None:
        if isinstance(error, Cancelled):
            self._workspace.told.emit("Stopped. What is finished is kept.")
        else:
            self._workspace.failed.emit(error)

    def _for_all(
        self, errand: Callable[[errands.Slides], Callable[[Line], None]], done: str, *, judging: bool = False
    ) -> None:
        slides, faults, notes = (
            {path: self._opening.stated_mpp(path) for path in self._list.paths},
            list[str](),
            list[str](),
        )

        def receive(news: errands.SlideDone) -> None:
            faults.extend(filter(None, [news.fault]))
            if judging:
                verdict = self.verdicts[news.path] = news.verdict
                self._list.remark(
                    news.path,
                    f"{verdict.predicted} {verdict.chances[verdict.predicted]:.2f}" if verdict else "Failed",
                    news.fault,
                )
                self.changed.emit()
            else:
                self._list.remark(news.path, "Failed" if news.fault else "", news.fault)

        def finished(_: None) -> None:
            summary = f"{done} {len(slides) - len(faults)} of {len(slides)} slides."
            self._workspace.told.emit(summary)
            if told := faults + notes:
                self._workspace.warned.emit(
                    "\n".join([summary, *told[:_NAMED], *[f"And {len(told) - _NAMED} more."] * (len(told) > _NAMED)])
                )

        self.task.start(errand(slides), finished, self._failed, notice=notes.append, receive=receive)

    def segment_all(self) -> None:
        if segmenter := self._segmenting.segmenter:
            settings = segmenter.model, self._segmenting.device, Request(min_area_um2=self._segmenting.min_area_um2)
            self._for_all(lambda slides: partial(errands.segment_all, slides, *settings), "Segmented")

    def browse(self) -> None:
        folder = library.new_path("classifiers", "").parent
        for path in dialogs.ask_files(
            self._parent, "Open a slide classifier", folder, "Models", [library.MODEL_SUFFIX]
        )[:1]:
            self.classify_with(path)

    def classify_with(self, path: Path) -> None:
        self._files.submit(lambda: ClassifierFile.open(path), self._adopt)

    def _adopt(self, classifier: ClassifierFile) -> None:
        for path in self.verdicts:
            self._list.remark(path, "")
        self.classifier, self.verdicts = classifier, {}
        self.changed.emit()
        if self._list.paths:
            settings = classifier.encoder.path, self._segmenting.device
            self._for_all(lambda slides: partial(errands.classify_all, slides, *settings), "Classified", judging=True)

    def train(self) -> None:
        folder = self._list.paths[0].parent if self._list.paths else Path.home()
        tables = dialogs.ask_files(
            self._parent, "Open a table of slide, label and group", folder, "Tables", [".csv", ".tsv", ".txt"]
        )
        name, folds = QLineEdit(f"Classifier {date.today()}"), QSpinBox(minimum=1, maximum=20, value=4)
        mpp = QDoubleSpinBox(decimals=4, maximum=100, suffix=" µm per pixel")
        mpp.setSpecialValueText("As the files say")
        simclr = QCheckBox("First tune the encoder on these slides (SimCLR; slower)")
        fields = form({"Name": name, "Folds": folds, "Resolution": mpp})
        if not tables or not dialogs.ask(self._parent, "Train a slide classifier", [fields, simclr], "Train"):
            return
        options = {
            "encoder": self._segmenting.opened,
            "folds": folds.value(),
            "simclr_steps": _SIMCLR_STEPS * simclr.isChecked(),
            "mpp": mpp.value() or None,
            "device": self._segmenting.device,
        }
        errand, self._notes = (
            partial(errands.train_classifier, tables[0], library.new_path("classifiers", name.text()), options),
            [],
        )
        self.task.start(errand, self._report, self._failed, notice=self._notes.append)

    def _report(self, trained: ClassifierFile) -> None:
        card = trained.card
        title = library.model_title(trained.encoder.path)
        widgets: list[QWidget] = [
            label(f"{title} learnt {', '.join(card.classes)} from {card.training['slides']} slides.")
        ]
        if card.scores:
            widgets += [label(f"Scored by {card.scores['method']}", "heading"), table_of(classifier_table(card.scores))]
        if self._notes:
            widgets.append(dialogs.notes_box(self._notes))
        dialogs.offer(self._parent, "Slide classifier", widgets, "Classify the slides", lambda: self._adopt(trained))

    def sort_by(self, name: str | None) -> None:
        """The highest score for a class first, or with None by name."""

        def key(path: Path) -> tuple[float, str]:
            verdict = self.verdicts.get(path)
            return -verdict.chances[name] if verdict and name else 1, path.name.casefold()

        self._list.reorder(sorted(self._list.paths, key=key))

    def export_scores(self) -> None:
        if self.classifier and self.verdicts:
            content, suggestion = (
                scores_csv(self.verdicts.items(), self.classifier.card.classes),
                next(iter(self.verdicts)).with_name("scores.csv"),
            )
            if path := dialogs.ask_target(self._parent, "Export the scores", suggestion):
                self._files.submit(
                    lambda: write_atomically(path, content, overwrite=True),
                    lambda _: self._workspace.told.emit(f"Saved {path}."),
                )

    def _prepare_layer(self) -> MakeDrawing | None:
        if (verdict := self.verdict) is None:
            return None
        low, high = np.nanpercentile(verdict.importance, [0, 99.5])
        levels = np.nan_to_num((verdict.importance - low) / (high - low or 1)).clip(max=1) ** 2
        return lambda: Tint((200 * levels).astype(np.uint8), verdict.grid.patch_px, verdict.grid, smooth=False)

    def propose_important(self) -> None:
        if (verdict := self.verdict) and (classifier := self.classifier):
            tissue = TissueClass.named(clean_class_name(f"Important: {verdict.predicted}") or "")
            self._workspace.edit(
                "Propose important areas",
                lambda draft, _: edits.propose(draft, verdict.important_area_px(), tissue, classifier.label),
            )

    def close(self) -> None:
        self.task.close()
        self._files.stop(finish_queue=True)
