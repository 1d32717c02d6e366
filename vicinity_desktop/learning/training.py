"""From labelled slides to a scored model file."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.files import check_writable
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.datasets import LabelledSlide, label_names, split_by_group
from vicinity_desktop.learning.evaluation import evaluate
from vicinity_desktop.learning.fitting import Schedule, fit
from vicinity_desktop.learning.labels import classes_for, classes_meant
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.networks.card import Card, ModelFile
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import load_network, save_model
from vicinity_desktop.progress import UNWATCHED, Monitor

_HELD_OUT_PARTS = 5
_CLASS_LAYERS = ("head.", "helper.")
_FITTING_SHARE = 0.8  # of the time allowed; the rest is for scoring and saving


@dataclass(frozen=True, kw_only=True)
class Recipe:
    start: ModelFile
    """The model whose design and weights training begins with."""
    mpp: float | None = None
    """By default, that of `start`."""
    folds: int = 1
    """1 holds out a fifth of the groups for scoring. More cross-validates, and then trains on everything."""
    schedule: Schedule = field(default_factory=Schedule)
    """Its time limit covers all folds together."""
    device: str = "auto"


def train(
    slides: Sequence[LabelledSlide],
    path: Path,
    recipe: Recipe,
    *,
    overwrite: bool = False,
    monitor: Monitor = UNWATCHED,
) -> tuple[ModelFile, Evaluation | None]:
    """The model, and its scores on groups that it did not see. With a single group there are none."""
    deadline = time.monotonic() + recipe.schedule.max_seconds
    check_writable(path, overwrite=overwrite)
    card, device = _card_for(slides, recipe), choose_device(recipe.device, monitor=monitor)
    parts = split_by_group(slides, recipe.folds if recipe.folds > 1 else _HELD_OUT_PARTS, seed=recipe.schedule.seed)
    if recipe.folds > len(parts):
        raise TrainingDataError(
            f"{slides[0].path.parent}: {len(parts)} slides or groups cannot make {recipe.folds} folds. Use fewer folds."
        )
    rounds = [*parts, []] if recipe.folds > 1 else [_fairest(parts)]
    if rounds == [[]]:
        monitor.notice("No slide can be held out without losing a class from training, so the model has no scores.")
    evaluations = []
    for number, held_out in enumerate(rounds):
        seconds = (deadline - time.monotonic()) / (len(rounds) - number) * _FITTING_SHARE
        schedule = replace(recipe.schedule, max_seconds=seconds)
        network = network_from(recipe.start, card, seed=schedule.seed)
        seen = [slide for slide in slides if slide not in held_out]
        facts = fit(network, card, seen, schedule, device, monitor)
        card = replace(card, training={**facts, "slides": len(seen), "started_from": recipe.start.label})
        if held_out:
            with tempfile.TemporaryDirectory() as folder:
                segmenter = Segmenter(save_model(network, card, Path(folder, "fold.safetensors")), device=recipe.device)
                evaluations.append(evaluate(segmenter, held_out, names=label_names(slides), monitor=monitor))
    pooled = (
        replace(evaluations[0], confusion=np.concatenate([e.confusion for e in evaluations])) if evaluations else None
    )
    method = f"{recipe.folds}-fold cross-validation by group" if recipe.folds > 1 else "held-out groups"
    card = replace(card, scores={"method": method, **pooled.summary()} if pooled else {})
    return save_model(network, card, path, overwrite=overwrite), pooled


def _fairest(parts: list[list[LabelledSlide]]) -> list[LabelledSlide]:
    """The part to hold out: the one with the most labels, of those that leave every label something to learn from."""
    present = [{name for slide in part for name in slide.labels.names_present()} for part in parts]
    spare = [i for i, names in enumerate(present) if names and names <= set().union(*present[:i], *present[i + 1 :])]
    return parts[max(spare, key=lambda index: len(present[index]))] if spare else []


def _card_for(slides: Sequence[LabelledSlide], recipe: Recipe) -> Card:
    names = classes_for(label_names(slides))
    if len(names) < 2:
        raise TrainingDataError(
            f"{slides[0].path.parent}: only '{names[0]}' is labelled, and unlabelled tissue is never taken for "
            "another class. Label some of what surrounds it as a second class."
        )
    colors = {name: color for slide in slides for name, color in slide.colors.items()}
    return Card(
        design=recipe.start.card.design,
        classes=tuple(TissueClass(name, colors[name]) if name in colors else TissueClass.named(name) for name in names),
        mpp=recipe.mpp or recipe.start.card.mpp,
        background=next((name for name in names if name.casefold() == "background"), None),
    )


@torch.no_grad()
def network_from(start: ModelFile, card: Card, *, seed: int) -> MAF:
    """A network for new classes. It keeps all that `start` has learnt, its classes of the same name included."""
    known = load_network(start).state_dict()
    torch.manual_seed(seed)
    network = MAF(card.design, len(card.classes))
    for key, weights in network.state_dict().items():
        if not key.startswith(_CLASS_LAYERS):
            weights.copy_(known[key])
            continue
        for row, name in zip(weights, card.class_names, strict=True):
            if len(same := classes_meant(name, start.card.class_names, start.card.aliases)) == 1:
                row.copy_(known[key][same[0]])
    return network
