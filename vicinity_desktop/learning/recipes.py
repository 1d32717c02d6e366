"""What a training run is asked to do. It needs no torch, so that the window can put it together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from vicinity_desktop.learning.datasets import LabelledSlide
from vicinity_desktop.learning.survey import Survey, take_survey
from vicinity_desktop.networks.card import Design, ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor

Preset = Literal["default", "paper"]
IMAGENET, UNTRAINED = "imagenet", "none"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int | None = None
    """By default from `epochs`, or else in proportion to the labelled area."""
    epochs: int | None = None
    """An epoch has at most 100 patches for each slide and dominant class."""
    max_seconds: float = math.inf
    """The learning rate follows the steps or the clock, whichever is further along."""
    patience: int | None = None
    """Stop after this many checks without a lower validation loss, and keep the best weights."""
    batch_size: int = 12
    optimiser: Literal["adamw", "sgd"] = "adamw"
    """AdamW follows a cosine. SGD has momentum 0.9, and loses 5% of its rate each epoch."""
    learning_rate: float = 3e-4
    sampling: Literal["varied", "plain"] = "varied"
    """Varied views, which also keep the memory fresh, or the grid's own patches with the memory refilled each epoch."""
    keep_statistics: bool = True
    """Leave BatchNorm's statistics where it has any. A small set would shift them, and undo what was learnt."""
    helper_weight: float = 0.2
    composite_share: float = 0.5
    crop_share: float = 0.75
    """The first part of the run, with twice the views at half the width. They teach more for their arithmetic."""
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    start: ModelFile
    """Training begins with all of its weights that fit the design."""
    design: Design | None = None
    """By default, that of `start`. So are `mpp` and `macenko`."""
    mpp: float | None = None
    macenko: bool | None = None
    encoder_weights: str | None = None
    """Begin with these alone: 'imagenet', a safetensors file, a repository on Hugging Face, or 'none'."""
    classes: tuple[str, ...] = ()
    """Learn only these, and ignore other labels. By default, all."""
    folds: int = 1
    """1 holds out a fifth of the groups for scoring. More cross-validates, and then trains on everything."""
    schedule: Schedule = field(default_factory=Schedule)
    """Its time limit covers all folds and their scoring."""
    device: str = "auto"

    def survey(self, slides: Sequence[LabelledSlide], monitor: Monitor = UNWATCHED) -> Survey:
        """The labels on the grid of the model to be trained."""
        size = (self.design or self.start.card.design).patch_size
        return take_survey(slides, mpp=self.mpp or self.start.card.mpp, patch_size=size, monitor=monitor)


def preset(name: Preset, start: ModelFile) -> Recipe:
    """`paper` has the settings of Ester et al. 2023 for DeepLabV3 on ResNet-18."""
    if name == "default":
        return Recipe(start=start, design=start.card.design)
    schedule = Schedule(epochs=100, patience=10, batch_size=32, optimiser="sgd", learning_rate=1e-4, sampling="plain")
    return Recipe(
        start=start,
        design=Design(architecture="deeplabv3", encoder="resnet18", output_stride=8),
        macenko=True,
        encoder_weights=IMAGENET,
        folds=5,
        schedule=replace(schedule, keep_statistics=False),
    )
