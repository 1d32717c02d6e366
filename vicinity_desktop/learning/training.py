"""From labelled slides to a scored model file."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vicinity_desktop.annotations.classes import TissueClass, folded
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.files import check_writable
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning import starting
from vicinity_desktop.learning.checkpoints import Checkpoints
from vicinity_desktop.learning.evaluation import evaluate
from vicinity_desktop.learning.fitting import fit
from vicinity_desktop.learning.labels import allowed_classes, classes_for
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.learning.recipes import Recipe
from vicinity_desktop.learning.reports import Trained
from vicinity_desktop.learning.splits import Part, Split, cross_validation, hold_out, slides_of
from vicinity_desktop.learning.survey import Survey
from vicinity_desktop.memory.familiarity import Familiar
from vicinity_desktop.networks.card import Card, ModelFile
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import save_model
from vicinity_desktop.progress import UNWATCHED, Monitor, ignore
from vicinity_desktop.slides.stain import Stain

# What is set aside from the time allowed, going by two ordinary cores.
_SAVING_SECONDS, _SCORING_SECONDS_A_PATCH, _LARGEST_RESERVE = 8, 0.14, 0.4


def train(
    survey: Survey,
    path: Path,
    recipe: Recipe,
    *,
    overwrite: bool = False,
    resume: bool = True,
    began: float | None = None,
    monitor: Monitor = UNWATCHED,
) -> Trained:
    """The same request goes on from where an interrupted one stopped.

    The time limit counts from `began`, a reading of `time.monotonic`, which is by default now.
    """
    deadline = (began or time.monotonic()) + recipe.schedule.max_seconds
    check_writable(path, overwrite=overwrite)
    recipe = starting.resolved(recipe)
    card, seed = _card_for(survey, recipe), recipe.schedule.seed
    if survey.patch_mm2 != (card.design.patch_size * card.mpp / 1000) ** 2:  # it was taken for another resolution
        survey = recipe.survey(slides_of(survey.censuses), monitor)
    censuses = [census for census in survey.censuses if len(census.cells)]
    allowed = allowed_classes(survey.labels, card.class_names, {})
    if recipe.folds > 1:
        splits = [*cross_validation(censuses, recipe.folds, seed=seed), Split(censuses, [])]
    else:
        splits = [hold_out(censuses, allowed, seed=seed)]
    unit = "areas of the same slides" if splits[0].by_area else "group"
    if splits[0].by_area:
        monitor.notice(
            "No whole slide or patient can be spared, so separate areas are held out. "
            "Expect lower scores on new slides."
        )
    elif not splits[0].held_out:
        monitor.notice("Nothing can be held out without losing a class from training, so the model has no scores.")
    checkpoints = Checkpoints((card, replace(recipe, start=recipe.start.digest), _contents(survey)))  # type: ignore[arg-type]
    if not resume:
        checkpoints.discard()

    rounds, confusions = _Rounds(survey, card, recipe, checkpoints, monitor), []
    for number, split in enumerate(splits):
        finished = checkpoints[f"scores-{number}"]
        if stored := finished.load():
            confusions.append({key: each.numpy() for key, each in stored[0].items()})
            continue
        network, facts, familiar = rounds.fit(number, split, (deadline - time.monotonic()) / (len(splits) - number))
        if split.held_out:
            confusions.append(rounds.score(network, split.held_out))
        if split is not splits[-1]:
            finished.save({key: torch.from_numpy(each) for key, each in confusions[-1].items()}, {}, monitor)
            checkpoints[f"round-{number}"].path.unlink(missing_ok=True)

    # The start is charged for calling a new class by an old name, as the new model is.
    learnt = allowed.sum(axis=1) == 1

    def pooled(key: str, of: Card) -> Evaluation | None:
        parts = [c[key] for c in confusions if key in c]
        meant = allowed_classes(survey.labels, of.class_names, of.aliases)
        return Evaluation(survey.labels, of.class_names, meant, np.concatenate(parts), learnt) if parts else None

    scores = pooled("new", card)
    method = (
        f"{recipe.folds}-fold cross-validation by {unit}"
        if recipe.folds > 1
        else f"held-out {unit.replace('group', 'groups')}"
    )
    card = replace(card, training=facts, scores={"method": method, **scores.summary()} if scores else {})
    model = save_model(network, card, path, familiar=familiar, overwrite=overwrite)
    checkpoints.discard()
    return Trained(model, scores, pooled("start", recipe.start.card))


@dataclass(frozen=True)
class _Rounds:
    survey: Survey
    card: Card
    recipe: Recipe
    checkpoints: Checkpoints
    monitor: Monitor

    def fit(self, number: int, split: Split, seconds: float) -> tuple[MAF, dict[str, Any], Familiar]:
        recipe, schedule, began = self.recipe, self.recipe.schedule, time.monotonic()
        if recipe.folds > 1:
            self.monitor.notice(
                f"Fold {number + 1} of {recipe.folds}." if split.held_out else "Training on everything."
            )
        watched = split
        if schedule.patience:  # what decides when to stop must not also give the score
            allowed = allowed_classes(self.survey.labels, self.card.class_names, {})
            watched = hold_out(split.seen, allowed, seed=schedule.seed)
        network = starting.network_from(recipe, self.card)
        reserve = _SAVING_SECONDS + _SCORING_SECONDS_A_PATCH * sum(len(census.cells) for census in split.held_out)
        seconds -= min(reserve, _LARGEST_RESERVE * seconds) + time.monotonic() - began
        facts, familiar = fit(
            network,
            self.card,
            slides_of(watched.seen),
            replace(schedule, max_seconds=seconds),
            choose_device(recipe.device, monitor=self.monitor),
            self.monitor,
            validation=slides_of(watched.held_out),
            checkpoint=self.checkpoints[f"round-{number}"],
        )
        weights = recipe.encoder_weights
        origin = recipe.start.label if weights is None else "a file" if Path(weights).exists() else weights
        return network, {**facts, "slides": len(watched.seen), "started_from": origin}, familiar

    def score(self, network: MAF, held_out: Part) -> dict[str, Any]:
        """Confusion matrices of the new model, and of the start if it knows any of the labels."""
        shares, confusions = np.sum([census.shares.sum(axis=0) for census in held_out], axis=0), {}
        with tempfile.TemporaryDirectory() as folder:
            models: dict[str, ModelFile] = {
                "new": save_model(network, self.card, Path(folder, "fold.safetensors")),
                "start": self.recipe.start,
            }
            for key, model in models.items():
                allowed = allowed_classes(self.survey.labels, model.card.class_names, model.card.aliases)
                if shares[allowed.sum(axis=1) == 1].any():
                    segmenter, quiet = (
                        Segmenter(model, device=self.recipe.device),
                        replace(self.monitor, notice=ignore),
                    )
                    confusions[key] = evaluate(
                        segmenter, slides_of(held_out), names=self.survey.labels, monitor=quiet
                    ).confusion
        return confusions


def _contents(survey: Survey) -> list[object]:
    return [
        (c.slide.path.stat().st_size, c.slide.group, c.grid, c.cells.tobytes(), c.shares.tobytes())
        for c in survey.censuses
    ]


def _card_for(survey: Survey, recipe: Recipe) -> Card:
    folder, start = survey.censuses[0].slide.path.parent, recipe.start.card
    names = classes_for([count.name for count in survey.classes if count.mm2])
    if unknown := [name for name in recipe.classes if folded(name) not in map(folded, names)]:
        raise TrainingDataError(f"{folder}: nothing is labelled '{unknown[0]}'. The classes are: {', '.join(names)}.")
    names = [name for name in names if not recipe.classes or folded(name) in map(folded, recipe.classes)]
    if not names:
        raise TrainingDataError(
            f"{folder}: no labelled area lies on the slides. Check that the annotations are theirs."
        )
    if len(names) < 2:
        raise TrainingDataError(
            f"{folder}: only '{names[0]}' is labelled, and unlabelled tissue is never taken for "
            "another class. Label some of what surrounds it as a second class."
        )
    colors = {name: color for census in survey.censuses for name, color in census.slide.colors.items()}
    macenko = start.stain == "macenko" if recipe.macenko is None else recipe.macenko
    return Card(
        design=recipe.design or start.design,
        classes=tuple(TissueClass(name, colors[name]) if name in colors else TissueClass.named(name) for name in names),
        mpp=recipe.mpp or start.mpp,
        background=next((name for name in names if folded(name) == "background"), None),
        stain="macenko" if macenko else "none",
        stain_target=(start.stain_target or Stain()) if macenko else None,
    )
