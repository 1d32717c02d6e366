"""The commands that look at a slide or segment it."""

import io
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from PIL import Image

from vicinity_desktop.annotations.document import Document, open_slide
from vicinity_desktop.annotations.drawing import drawn_over
from vicinity_desktop.cli import console
from vicinity_desktop.errors import DesktopError, SlideError
from vicinity_desktop.files import check_writable, write_atomically
from vicinity_desktop.gui.system import has_display, require_qt
from vicinity_desktop.inference.batch import SUMMARY, Batch, Outcome, segment_file, sharing_a_name, write_summary
from vicinity_desktop.inference.cluster import segment_on_cluster
from vicinity_desktop.inference.segmentation import DEFAULT_MIN_AREA_UM2
from vicinity_desktop.networks.card import STARTER, ModelFile, is_classifier, is_model_file
from vicinity_desktop.networks.classifier_card import ClassifierFile
from vicinity_desktop.slides.sample import sample_slide
from vicinity_desktop.slides.slide import Slide


def open_window(slides: Annotated[list[Path] | None, typer.Argument()] = None, mpp: console.Mpp = None) -> None:
    """Open the window."""
    for path in slides or []:
        if not path.exists():
            raise SlideError(f"{path}: there is no such file or command. See 'vicinity --help'.")
    if not has_display() and not os.environ.get("QT_QPA_PLATFORM"):
        raise DesktopError("There is no display to open the window on. Use 'vicinity segment', or run it on a desktop.")
    require_qt()
    from vicinity_desktop.gui.app import run

    run(slides or [], mpp=mpp)


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Write here; open no window.")
    ] = None,
    device: console.DeviceName = "auto",
    overwrite: console.Overwrite = False,
) -> None:
    """Open and segment the built-in synthetic sample."""
    if output is None and has_display():
        require_qt()
        from vicinity_desktop.gui.app import run

        run([], sample=True, device=None if device == "auto" else device)
        return
    folder = output or Path("vicinity-demo")
    path = sample_slide()
    if (
        _segment_here(
            Batch(folder=folder, model=ModelFile.open(), device=device, overwrite=overwrite), path, False
        ).status
        == "failed"
    ):
        raise typer.Exit(1)
    with Slide(path) as slide, Document.open(slide.fingerprint) as document:
        pixels, encoded = slide.thumbnail(1536), io.BytesIO()
        picture = drawn_over(pixels, document.content, downsample=slide.width_px / pixels.shape[1])
    Image.fromarray(picture).save(encoded, "PNG")
    write_atomically(path := folder / f"{slide.path.stem}.png", encoded.getvalue(), overwrite=overwrite)
    print(path)


def info(
    file: Annotated[str, typer.Argument(help="A slide, a model file, or 'starter'.", show_default=False)],
    mpp: console.Mpp = None,
    as_json: console.Json = False,
) -> None:
    """Describe a slide or a model."""
    facts = _model_facts(file) if is_model_file(file) else _slide_facts(Path(file), mpp)
    if as_json:
        console.print_json(facts)
        return
    for key, value in facts.items():
        if isinstance(value, dict):
            value = "; ".join(f"{name} {each}" for name, each in value.items() if name != "confusion")
        print(f"{key:<16}{', '.join(map(str, value)) if isinstance(value, list) else '-' if value is None else value}")


def _model_facts(name: str) -> dict[str, Any]:
    if is_classifier(name):
        classifier = ClassifierFile.open(name)
        encoder, card = classifier.encoder.card, asdict(classifier.card)
        own = {
            "architecture": "natmil",
            "encoder": encoder.design.encoder,
            "output_stride": encoder.design.output_stride,
            "mpp": encoder.mpp,
            **card.pop("design"),
        }
        return {
            "kind": "classifier",
            "label": classifier.label,
            **own,
            **card,
            "classes": list(classifier.card.classes),
        }
    model = ModelFile.open(name)
    card = asdict(model.card)
    return {
        "kind": "model",
        "label": model.label,
        "taught": model.head is not None,
        **card.pop("design"),
        **card,
        "classes": model.card.class_names,
        "colors": {tissue.name: tissue.color for tissue in model.card.classes},
    }


def _slide_facts(path: Path, mpp: float | None) -> dict[str, Any]:
    with open_slide(path, mpp=mpp) as slide:
        source = "file" if slide.mpp == slide.file_mpp else "stated by the user"
        return {
            "kind": "slide",
            "format": slide.metadata.format,
            "width": slide.width_px,
            "height": slide.height_px,
            "mpp": slide.mpp,
            "mpp_source": source if slide.mpp else f"unknown: {slide.why_no_mpp}",
            "objective_power": slide.metadata.objective_power,
            "bounds_offset": list(slide.offset_px),
            "downsamples": [round(factor, 5) for factor in slide.downsamples],
            "icc_profile": slide.metadata.icc_profile is not None,
            "fingerprint": slide.fingerprint,
        }


def segment(
    slides: console.Slides,
    output: console.OutputFolder,
    model: console.ModelName = STARTER,
    mpp: console.Mpp = None,
    device: console.DeviceName = "auto",
    min_area: Annotated[
        float, typer.Option(min=0, max=1e6, help="Smaller specks, in µm², join their surroundings.")
    ] = DEFAULT_MIN_AREA_UM2,
    float32: Annotated[bool, typer.Option("--float32", help="Never use 16-bit arithmetic.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    overwrite: console.Overwrite = False,
) -> None:
    """Write the model's proposals for each slide to DIR/<stem>.geojson, and their areas to DIR/summary.csv."""
    batch = Batch(
        folder=output,
        model=ModelFile.open(model),
        mpp=mpp,
        device=device,
        float32=float32,
        min_area_um2=min_area,
        overwrite=overwrite,
    )
    paths, outcomes = console.slides_named(slides), dict[Path, Outcome]()
    check_writable(output / SUMMARY, overwrite=True)
    try:
        if scheduler:
            with console.watching() as monitor:
                for path, outcome in segment_on_cluster(scheduler, batch, paths, monitor):
                    outcomes[path] = _reported(batch, outcome)
        else:
            for path, shares_name in zip(paths, sharing_a_name(paths), strict=True):
                outcomes[path] = _segment_here(batch, path, shares_name)
    finally:
        if outcomes and not write_summary(batch, [outcomes[path] for path in paths if path in outcomes]):
            console.say(f"{output / SUMMARY}: left as it is, since it is not Vicinity's. Move it, or add --overwrite.")
    raise typer.Exit(int(any(outcome.status == "failed" for outcome in outcomes.values())))


def _segment_here(batch: Batch, path: Path, shares_name: bool) -> Outcome:
    with console.watching(path.name) as monitor:
        outcome = segment_file(batch, path, shares_name, monitor)
    return _reported(batch, outcome)


def _reported(batch: Batch, outcome: Outcome) -> Outcome:
    failed = outcome.status == "failed"
    for note in outcome.notes:
        console.say(f"Error: {note}" if failed and note is outcome.notes[-1] else note)
    if not failed:
        found = f"{outcome.regions} regions" if outcome.regions else "no tissue was found"
        print(f"{batch.folder / outcome.output}: {found}{', already complete' * outcome.skipped}", flush=True)
    return outcome
