"""The commands that train and score models."""

import math
import time
from pathlib import Path
from typing import Annotated

import typer

from vicinity_desktop.cli import console
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning import evaluation
from vicinity_desktop.learning.datasets import find_labelled_slides
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.networks.card import STARTER, ModelFile

Data = Annotated[
    Path,
    typer.Argument(
        help="A folder of slides with annotation files, or one with index.csv and classes.csv.", show_default=False
    ),
]


def train(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    model: Annotated[str, typer.Option(help="The model to start from: a file, or 'starter'.")] = STARTER,
    model_mpp: Annotated[
        float | None, typer.Option(min=0.05, max=50, help="The µm per pixel that the new model works at.")
    ] = None,
    max_minutes: Annotated[float | None, typer.Option(min=0.01, help="Fit the schedule to this time.")] = None,
    folds: Annotated[int, typer.Option(min=1, help="Cross-validate, then train on everything.")] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
) -> None:
    """Train MAF⁺ on labelled slides."""
    deadline = time.monotonic() + 60 * (max_minutes or math.inf)
    with console.watching() as monitor:
        start, slides = ModelFile.open(model), find_labelled_slides(data, mpp=mpp, monitor=monitor)
        from vicinity_desktop.learning import training
        from vicinity_desktop.learning.fitting import Schedule

        schedule = Schedule(max_seconds=deadline - time.monotonic(), seed=seed)
        recipe = training.Recipe(start=start, mpp=model_mpp, folds=folds, schedule=schedule, device=device)
        trained, scores = training.train(slides, output, recipe, overwrite=overwrite, monitor=monitor)
    if scores:
        print(f"Scored by {trained.card.scores['method']}:")
        _print_scores(scores)
    print(output)


def evaluate(
    data: Data,
    model: console.ModelName = STARTER,
    context: Annotated[bool, typer.Option(help="Without context, each patch is judged alone.")] = True,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    as_json: console.Json = False,
) -> None:
    """Score a model against labelled slides."""
    segmenter = Segmenter(ModelFile.open(model), device=device)
    with console.watching() as monitor:
        slides = find_labelled_slides(data, mpp=mpp, monitor=monitor)
        scores = evaluation.evaluate(segmenter, slides, use_context=context, monitor=monitor)
    if as_json:
        console.print_json({"model": segmenter.model.label, **scores.summary()})
    else:
        _print_scores(scores)


def _print_scores(scores: Evaluation) -> None:
    summary = scores.summary()
    rows = [(name, dice, summary["dice_per_slide"][name]) for name, dice in summary["dice"].items()]
    rows.append(("Mean", summary["mean_dice"], summary["mean_dice_per_slide"]))
    width = max(len(name) for name, _, _ in rows)
    print(f"{'Dice':<{width}}  pooled  per slide")
    for name, pooled, per_slide in rows:
        print(f"{name:<{width}}  {pooled:6.3f}  {per_slide:9.3f}")
