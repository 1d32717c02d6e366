"""What to train on: slides, classes, time, and under Advanced the method."""

from dataclasses import replace
from datetime import date
from typing import cast, get_args

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QGridLayout,
    QHeaderView,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QSpinBox,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from vicinity_desktop.gui.theme import form, label, tip
from vicinity_desktop.learning import recipes
from vicinity_desktop.learning.recipes import Preset, Recipe
from vicinity_desktop.learning.survey import Survey
from vicinity_desktop.networks.card import Architecture, ModelFile, Position

_CHECKED = Qt.CheckState.Checked


def _choice(options: tuple[str, ...], *, editable: bool = False) -> QComboBox:
    box = QComboBox(editable=editable)
    box.addItems(options)
    return box


class Advanced(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._start: ModelFile | None = None
        self.preset, self.architecture, self.position = (
            _choice(get_args(each)) for each in (Preset, Architecture, Position)
        )
        self.encoder = _choice(("resnet18", "resnet34", "resnet50", "tu-convnext_tiny"), editable=True)
        self.encoder.setToolTip("Another encoder than the present model's is downloaded from Hugging Face.")
        self.embedding = _choice(("128", "256", "512", "1024", "2048"))
        self.radius, self.folds = QSpinBox(maximum=32), QSpinBox(minimum=1, maximum=20)
        self.patience = QSpinBox(maximum=100)
        self.patience.setSpecialValueText("Never")
        self.helper = QDoubleSpinBox(maximum=0.95, singleStep=0.05)
        self.mpp = QDoubleSpinBox(minimum=0.05, maximum=50, suffix=" µm per pixel")
        self.macenko = QCheckBox("Macenko normalisation")
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        columns: list[dict[str, QWidget]] = [
            {"Preset": self.preset, "Architecture": self.architecture, "Encoder": self.encoder, "Works at": self.mpp},
            {
                "Radius": self.radius,
                "Positions": self.position,
                "Embedding": self.embedding,
                "Helper's weight": self.helper,
            },
            {"Folds": self.folds, "Stop early after": self.patience, "": self.macenko},
        ]
        for number, fields in enumerate(columns):
            layout.addWidget(form(fields), 0, number)
        self.preset.currentTextChanged.connect(self._show_preset)

    def start_from(self, model: ModelFile) -> None:
        if model != self._start:
            self._start = model
            self._show_preset()

    def _usual(self) -> Recipe:
        assert self._start, "the window has a model before it offers training"
        return recipes.preset(cast(Preset, self.preset.currentText()), self._start)

    def _show_preset(self) -> None:
        recipe = self._usual()
        design = recipe.design or recipe.start.card.design
        for box, text in (
            (self.architecture, design.architecture),
            (self.encoder, design.encoder),
            (self.position, design.position),
            (self.embedding, str(design.embedding_size)),
        ):
            box.addItems([text] * (box.findText(text) < 0))
            box.setCurrentText(text)
        self.radius.setValue(design.radius)
        self.folds.setValue(recipe.folds)
        self.patience.setValue(recipe.schedule.patience or 0)
        self.helper.setValue(recipe.schedule.helper_weight)
        self.mpp.setValue(recipe.start.card.mpp)
        self.macenko.setChecked(recipe.macenko or recipe.start.card.stain == "macenko")

    def recipe(self) -> Recipe:
        usual = self._usual()
        design = replace(
            usual.design or usual.start.card.design,
            architecture=cast(Architecture, self.architecture.currentText()),
            encoder=self.encoder.currentText().strip(),
            position=cast(Position, self.position.currentText()),
            embedding_size=int(self.embedding.currentText()),
            radius=self.radius.value(),
        )
        schedule = replace(usual.schedule, patience=self.patience.value() or None, helper_weight=self.helper.value())
        return replace(
            usual,
            design=design,
            schedule=schedule,
            mpp=self.mpp.value(),
            macenko=self.macenko.isChecked(),
            folds=self.folds.value(),
        )


class Choices(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._survey: Survey | None = None
        self._unwanted: set[str] = set()
        self.slides, self.classes, self.advanced = QListWidget(), QTreeWidget(), Advanced()
        self.classes.setRootIsDecorated(False)
        self.classes.setHeaderLabels(["Class", "mm²", "Slides", ""])
        self.classes.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.name = QLineEdit(f"Lab model {date.today()}")
        self.minutes = QDoubleSpinBox(decimals=1, minimum=0.1, maximum=10_000, value=20, suffix=" minutes")
        more = QCheckBox("Advanced")
        more.toggled.connect(self.advanced.setVisible)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for column, (title, widget) in enumerate((("Slides", self.slides), ("Classes", self.classes))):
            layout.addWidget(label(title, "heading"), 0, column)
            layout.addWidget(widget, 1, column)
            layout.setColumnStretch(column, 1 + 2 * column)
        for row in (form({"Name": self.name, "Time at most": self.minutes}), more, self.advanced):
            layout.addWidget(row, layout.rowCount(), 0, 1, 2)
        self.advanced.hide()
        self.slides.itemChanged.connect(self._show_classes)
        self.classes.itemChanged.connect(self._on_class_ticked)

    def show_survey(self, survey: Survey | None) -> None:
        self._survey = None
        self.slides.clear()
        for census in survey.censuses if survey else []:
            QListWidgetItem(census.slide.path.name, self.slides).setCheckState(_CHECKED)
        self._survey = survey
        self._show_classes()

    @property
    def survey(self) -> Survey | None:
        """Of the ticked slides."""
        if self._survey is None:
            return None
        ticked = [c for row, c in enumerate(self._survey.censuses) if self.slides.item(row).checkState() == _CHECKED]
        return replace(self._survey, censuses=ticked)

    @property
    def class_names(self) -> tuple[str, ...]:
        counts = self.survey.classes if self.survey else []
        return tuple(count.name for count in counts if count.mm2 and count.name not in self._unwanted)

    def _show_classes(self) -> None:
        self.classes.clear()
        for count in self.survey.classes if self.survey else []:
            item = QTreeWidgetItem([count.name, f"{count.mm2:.3f}", str(count.slides), count.concern.capitalize()])
            item.setCheckState(0, Qt.CheckState.Unchecked if count.name in self._unwanted else _CHECKED)
            item.setToolTip(3, tip(count.concern))
            self.classes.addTopLevelItem(item)
        self.changed.emit()

    def _on_class_ticked(self, item: QTreeWidgetItem) -> None:
        (self._unwanted.discard if item.checkState(0) == _CHECKED else self._unwanted.add)(item.text(0))
        self.changed.emit()

    def recipe(self, device: str = "auto") -> Recipe:
        recipe = self.advanced.recipe()
        return replace(
            recipe,
            classes=self.class_names,
            device=device,
            schedule=replace(recipe.schedule, max_seconds=60 * self.minutes.value()),
        )
