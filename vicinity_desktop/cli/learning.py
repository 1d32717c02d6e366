"""The commands that train, teach and score segmentation models."""

import hashlib
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from vicinity_desktop.annotations.document import open_slide
from vicinity_desktop.cli import console
from vicinity_desktop.errors import ModelError, TrainingDataError
from vicinity_desktop.files import check_writable, write_atomically
from vicinity_desktop.inference.segmentation import STRANGE, Segmenter
from vicinity_desktop.learning import evaluation, recipes, reports
from vicinity_desktop.learning.datasets import find_labelled_slides, outlines_in_file
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.learning.survey import Survey
from vicinity_desktop.learning.teaching.course import Course, lesson_from
from vicinity_desktop.networks.card import STARTER, Architecture, ModelFile, Position

Data = Annotated[
    Path,
    typer.Argument(help="A folder of annotated slides, or one with index.csv and classes.csv.", show_default=False),
]
Stored = Annotated[
    bool, typer.Option("--stored", help="Where a slide has both, use the window's annotations, not its file.")
]
Picture = Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the scores and the confusion matrix.")]


def _changed[T](settings: T, **given: Any) -> T:
    return replace(settings, **{name: value for name, value in given.items() if value is not None})  # type: ignore[type-var]


def train(
    data: Data,
    output: console.OutputModel,
    model: Annotated[str, typer.Option(help="The model to start from: a file, or 'starter'.")] = STARTER,
    model_mpp: Annotated[
        float | None, typer.Option(min=0.05, max=50, help="The µm per pixel that the new model works at.")
    ] = None,
    max_minutes: Annotated[float | None, typer.Option(min=0.01, help="Fit the schedule to this time.")] = None,
    folds: Annotated[int | None, typer.Option(min=1, help="Cross-validate, then train on everything.")] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Only this class. May be repeated.")] = None,
    stored: Stored = False,
    preset: Annotated[recipes.Preset, typer.Option(help="The settings that the options below change.")] = "default",
    architecture: Architecture | None = None,
    encoder: Annotated[
        str | None, typer.Option(help="Such as resnet50, tu-convnext_tiny, or hf-hub:OWNER/NAME for a timm model.")
    ] = None,
    encoder_weights: Annotated[
        str | None, typer.Option(help="'imagenet', a safetensors file, OWNER/NAME on Hugging Face, or 'none'.")
    ] = None,
    output_stride: Annotated[int | None, typer.Option(help="8 or 16, for DeepLab.")] = None,
    embedding_size: Annotated[int | None, typer.Option(help="A multiple of 32.")] = None,
    radius: Annotated[int | None, typer.Option(min=0, max=32, help="In patches. 0 is the plain baseline.")] = None,
    position: Position | None = None,
    helper_weight: Annotated[float | None, typer.Option(min=0, max=0.99, help="The paper's λ.")] = None,
    stain: Literal["none", "macenko"] | None = None,
    epochs: Annotated[int | None, typer.Option(min=1)] = None,
    patience: Annotated[int | None, typer.Option(min=1, help="Stop after this many checks without progress.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=2)] = None,
    learning_rate: Annotated[float | None, typer.Option(min=1e-7, max=1)] = None,
    seed: console.Seed = 0,
    restart: Annotated[bool, typer.Option("--restart", help="Do not resume an interrupted run.")] = False,
    picture: Picture = None,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Train MAF⁺ on labelled slides."""
    began, usual = time.monotonic(), recipes.preset(preset, ModelFile.open(model))
    for path in filter(None, (output, picture)):
        check_writable(path, overwrite=overwrite)
    try:
        design = _changed(
            usual.design,
            architecture=architecture,
            encoder=encoder,
            output_stride=output_stride,
            embedding_size=embedding_size,
            radius=radius,
            position=position,
        )
    except ValueError as error:
        raise ModelError(f"There is no such network: {error}. See 'vicinity train --help'.") from error
    schedule = _changed(
        usual.schedule,
        max_seconds=60 * (max_minutes or math.inf),
        epochs=epochs,
        patience=patience,
        batch_size=batch_size,
        learning_rate=learning_rate,
        helper_weight=helper_weight,
        seed=seed,
    )
    recipe = _changed(
        usual,
        design=design,
        schedule=schedule,
        mpp=model_mpp,
        macenko=stain and stain == "macenko",
        encoder_weights=encoder_weights,
        classes=tuple(classes or ()),
        folds=folds,
        device=device,
    )
    with console.watching() as monitor:
        slides = find_labelled_slides(data, mpp=mpp, prefer_stored=stored, monitor=monitor)
        _show_survey(survey := recipe.survey(slides, monitor))
        from vicinity_desktop.learning import training

        with console.stopping_gently(monitor):
            result = training.train(
                survey, output, recipe, overwrite=overwrite, resume=not restart, began=began, monitor=monitor
            )
    if as_json:
        before = result.start_scores and result.start_scores.summary()
        console.print_json({"model": result.model.label, **result.model.card.scores, "before": before})
    elif result.scores:
        print(f"Scored by {result.model.card.scores['method']}:")
        _print_scores(result.scores, result.start_scores)
    if picture and result.scores:
        write_atomically(picture, reports.picture(result.scores, result.start_scores), overwrite=overwrite)
    if not as_json:
        print(output)


def _show_survey(survey: Survey) -> None:
    counts = survey.classes
    rows = [[count.name, f"{count.mm2:.3f}", str(count.slides)] for count in counts]
    concerns = [f"{count.name}: {count.concern}." for count in counts if count.concern]
    console.say("\n".join([console.aligned([["Class", "mm²", "slides"], *rows]), *survey.notes(), *concerns]))


def teach(
    slide: Annotated[Path, typer.Argument(show_default=False)],
    annotations: Annotated[Path, typer.Argument(help="A file with a few classified strokes.", show_default=False)],
    output: console.OutputModel,
    model: Annotated[str, typer.Option(help="The model to adapt: a file, or 'starter'.")] = STARTER,
    only_drawn: Annotated[bool, typer.Option("--only-drawn-classes", help="Drop the model's other classes.")] = False,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
) -> None:
    """Adapt a model to the strokes in one file."""
    start = ModelFile.open(model)
    segmenter, course = Segmenter(start, device=device), Course.stored_in(start.path)
    check_writable(output, overwrite=True)
    with open_slide(slide, mpp=mpp) as opened, console.watching(slide.name) as monitor:
        outlines, classes = outlines_in_file(annotations, opened, monitor)
        if not outlines.names:
            raise TrainingDataError(
                f"{annotations}: it has no classified area that a person drew or accepted. Give the strokes a class."
            )
        segmenter.run(
            opened, monitor=replace(monitor, notice=lambda text: None if STRANGE in text else monitor.notice(text))
        )
        if (lesson := lesson_from(segmenter, opened, outlines, classes, monitor)) is None:
            raise TrainingDataError(
                f"{annotations}: none of its regions lies on the tissue of {slide.name}. Check that it was drawn there."
            )
        for name in set(outlines.names) - {each.name for each in lesson.classes}:
            monitor.notice(f"{annotations}: '{name}' is left out, as none of it lies on tissue.")
        course = replace(
            course.with_lesson(hashlib.sha256(lesson.examples.tobytes()).hexdigest()[:32], lesson),
            only_drawn=only_drawn or course.only_drawn,
        )
    taught = course.save_model(start, output, overwrite=overwrite)
    print(f"{output}: {', '.join(each.name for each in taught.card.tissue_classes)}")


def evaluate(
    data: Data,
    model: console.ModelName = STARTER,
    context: Annotated[bool, typer.Option(help="Without context, each patch is judged alone.")] = True,
    stored: Stored = False,
    picture: Picture = None,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Score a model against labelled slides."""
    segmenter = Segmenter(ModelFile.open(model), device=device)
    if picture:
        check_writable(picture, overwrite=True)
    with console.watching() as monitor:
        slides = find_labelled_slides(data, mpp=mpp, prefer_stored=stored, monitor=monitor)
        scores = evaluation.evaluate(segmenter, slides, use_context=context, monitor=monitor)
    if as_json:
        console.print_json({"model": segmenter.model.label, **scores.summary()})
    else:
        _print_scores(scores)
    if picture:
        write_atomically(picture, reports.picture(scores), overwrite=overwrite)


def _print_scores(scores: Evaluation, before: Evaluation | None = None) -> None:
    print(
        console.aligned(reports.dice_table(scores, before)),
        console.aligned(reports.confusion_table(scores)),
        sep="\n\n",
    )
