"""The commands that classify whole slides."""

from pathlib import Path
from typing import Annotated

import typer

from vicinity_desktop.annotations.document import open_slide
from vicinity_desktop.cli import console
from vicinity_desktop.files import check_writable, write_atomically
from vicinity_desktop.inference.classification import Classifier, Verdict, scores_csv
from vicinity_desktop.learning.reports import classifier_table
from vicinity_desktop.networks.card import STARTER, ModelFile
from vicinity_desktop.networks.classifier_card import ClassifierFile


def train_classifier(
    labels: Annotated[Path, typer.Argument(metavar="LABELS.csv", help="Columns: slide, label, and optionally group.")],
    output: console.OutputModel,
    folds: Annotated[int, typer.Option(min=1, help="Of the cross-validation. 1 gives no scores.")] = 4,
    model: Annotated[str, typer.Option(help="The model whose encoder makes the tiles' features.")] = STARTER,
    simclr_steps: Annotated[int, typer.Option(min=0, help="First tune the encoder on the cohort's own tiles.")] = 0,
    seed: console.Seed = 0,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
    as_json: console.Json = False,
) -> None:
    """Train NATMIL from a label for each slide."""
    encoder = ModelFile.open(model, as_encoder=True)
    with console.watching() as monitor:
        from vicinity_desktop.learning.cohorts import training

        trained = training.train_classifier(
            labels,
            output,
            encoder=encoder,
            folds=folds,
            simclr_steps=simclr_steps,
            seed=seed,
            mpp=mpp,
            device=device,
            overwrite=overwrite,
            monitor=monitor,
        )
    card = trained.card
    if as_json:
        unscored = dict.fromkeys(("auc", "accuracy", "macro_f1"))
        console.print_json(
            {"model": trained.label, "classes": card.classes, **card.training, **unscored, **card.scores}
        )
        return
    if card.scores:
        print(f"{card.training['slides']} slides, scored by {card.scores['method']}:")
        print(console.aligned(classifier_table(card.scores)))
    print(output)


def classify(
    slides: console.Slides,
    model: Annotated[str, typer.Option(help="A file made by 'vicinity train-classifier'.", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.csv", help="The table to write.")],
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
) -> None:
    """Score slides with NATMIL."""
    file, paths = ClassifierFile.open(model), console.slides_named(slides)
    check_writable(output, overwrite=True)
    classifier, verdicts = Classifier(file, device=device), dict[Path, Verdict | None].fromkeys(paths)

    def work(path: Path, _: bool) -> None:
        with open_slide(path, mpp=mpp) as slide, console.watching(path.name) as monitor:
            verdict = verdicts[path] = classifier.classify(slide, monitor)
        print(f"{path}: {verdict.predicted} {verdict.chances[verdict.predicted]:.2f}")

    all_done = console.for_each_slide(paths, work)
    if any(verdicts.values()):
        write_atomically(output, scores_csv(verdicts.items(), file.card.classes), overwrite=overwrite)
    raise typer.Exit(0 if all_done else 1)
