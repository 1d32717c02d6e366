"""The menu of what is done to all slides at once."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QWidget

from vicinity_desktop.gui import library
from vicinity_desktop.gui.cohort import Cohort
from vicinity_desktop.gui.theme import menu_text


class CohortMenu(QMenu):
    def __init__(self, parent: QWidget, cohort: Cohort, segment_all: QAction, importance: QAction) -> None:
        super().__init__("&Cohort", parent)
        self._cohort, self._segment_all, self._importance = cohort, segment_all, importance
        self.aboutToShow.connect(self._fill)

    def _add(self, title: str, act: Callable[[], object], usable: object) -> None:
        self.addAction(menu_text(title), lambda: act()).setEnabled(bool(usable))

    def _fill(self) -> None:
        cohort, idle = self._cohort, not self._cohort.task.running
        chosen = [cohort.classifier.encoder.path] if cohort.classifier else []
        self.clear()
        self.addAction(self._segment_all)
        self.addSeparator()
        self._add("Train a slide classifier…", cohort.train, idle)
        for path in dict.fromkeys([*library.kept("classifiers"), *chosen]):
            self._add(
                f"Classify all with {library.model_title(path)}",
                partial(cohort.classify_with, path),
                idle and self._segment_all.isEnabled(),
            )
        self._add("Classify all with a model file…", cohort.browse, idle and self._segment_all.isEnabled())
        self.addSeparator()
        for name in cohort.classifier.card.classes if cohort.classifier else ():
            self._add(f"Sort by the score for {name}", partial(cohort.sort_by, name), cohort.verdicts)
        self._add("Sort by name", partial(cohort.sort_by, None), True)
        self._add("Export the scores as CSV…", cohort.export_scores, cohort.verdicts)
        self.addSeparator()
        self.addAction(self._importance)
        self._add("Propose the most important areas", cohort.propose_important, cohort.verdict)
