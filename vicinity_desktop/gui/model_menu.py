"""The menu in which the model and the device are chosen."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from vicinity_desktop.gui import dialogs, library
from vicinity_desktop.gui.library import model_title
from vicinity_desktop.gui.opening import Opening
from vicinity_desktop.gui.panels.status import DEVICE_NAMES
from vicinity_desktop.gui.preferences import Preferences
from vicinity_desktop.gui.segmenting import Segmenting
from vicinity_desktop.gui.theme import label, length_text, menu_text
from vicinity_desktop.networks.card import STARTER


class ModelMenu(QMenu):
    def __init__(
        self,
        parent: QWidget,
        preferences: Preferences,
        segmenting: Segmenting,
        opening: Opening,
        train: Callable[[], None],
    ) -> None:
        super().__init__("&Model", parent)
        self._train = train
        self._window, self._preferences, self._segmenting, self._opening = parent, preferences, segmenting, opening
        self.aboutToShow.connect(self._fill)

    def _fill(self) -> None:
        segmenting = self._segmenting
        self.clear()
        if (previous := self._preferences.get("previous_model", "")) not in ("", segmenting.model_name):
            self.addAction(menu_text(f"Back to {model_title(previous)}"), partial(segmenting.choose_model, previous))
            self.addSeparator()
        for name in dict.fromkeys((STARTER, *map(str, (*library.kept("models"), *self._preferences.recent("models"))))):
            action = self.addAction(menu_text(model_title(name)), partial(segmenting.choose_model, name))
            action.setCheckable(True)
            action.setChecked(name == segmenting.model_name)
        self.addAction("Open a model file…", self._opening.browse_models)
        self.addSeparator()
        for device, title in DEVICE_NAMES.items():
            action = self.addAction(f"Run on: {title}", partial(segmenting.choose_device, device))
            action.setCheckable(True)
            action.setChecked(device == segmenting.device)
        self.addSeparator()
        self.addAction("Smallest proposal…", self._ask_min_area)
        for action in self.actions():
            action.setEnabled(not segmenting.running)
        self.addAction("Train a model…", lambda: self._train())
        self.addAction("About this model…", self._describe)

    def _ask_min_area(self) -> None:
        question = "From the next run on, specks below this size join their surroundings:"
        size = dialogs.ask_number(
            self._window, "Smallest proposal", question, self._segmenting.min_area_um2, unit="µm²", limits=(0, 1e6)
        )
        if size is not None:
            self._preferences.set("min_area_um2", size)

    def _describe(self) -> None:
        if not (segmenter := self._segmenting.segmenter):
            return
        card = segmenter.model.card
        design = card.design
        reach = length_text(design.radius * design.patch_size * card.mpp)
        about = [
            label(model_title(self._segmenting.model_name), "heading"),
            label(f"Finds: {', '.join(tissue.name for tissue in card.tissue_classes)}."),
            label(f"Works at {card.mpp:g} µm per pixel, and looks {reach} around each patch."),
            *(
                [label(f"Mean Dice {card.scores['mean_dice']:.2f}, by {card.scores['method']}.")]
                if "mean_dice" in card.scores
                else []
            ),
            label("A starting point for research, not for diagnosis."),
            label("Advanced", "heading"),
            label(f"{segmenter.model.label}, output stride {design.output_stride}, {design.heads} heads."),
        ]
        dialogs.ask(self._window, "About this model", about)
