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
from vicinity_desktop.annotations.formats.export import feature_count
from vicinity_desktop.cli import console
from vicinity_desktop.cli.annotations import geojson_path
from vicinity_desktop.errors import DesktopError, SlideError, StoreError
from vicinity_desktop.files import check_writable, write_atomically
from vicinity_desktop.gui.system import has_display, require_qt
from vicinity_desktop.inference.preannotation import proposals_as_geojson
from vicinity_desktop.inference.segmentation import DEFAULT_MIN_AREA_UM2, Segmenter
from vicinity_desktop.networks.card import STARTER, ModelFile, is_model_file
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
    with Slide(sample_slide()) as slide:
        _segment(
            Segmenter(ModelFile.open(), device=device),
            slide,
            DEFAULT_MIN_AREA_UM2,
            geojson_path(slide, folder),
            overwrite,
        )
        with Document.open(slide.fingerprint) as document:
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
    facts = _model_facts(ModelFile.open(file)) if is_model_file(file) else _slide_facts(Path(file), mpp)
    if as_json:
        console.print_json(facts)
        return
    for key, value in facts.items():
        if isinstance(value, dict):
            value = "; ".join(f"{name} {each}" for name, each in value.items() if name != "confusion")
        print(f"{key:<16}{', '.join(map(str, value)) if isinstance(value, list) else '-' if value is None else value}")


def _model_facts(model: ModelFile) -> dict[str, Any]:
    card = asdict(model.card)
    return {
        "kind": "model",
        "label": model.label,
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
    overwrite: console.Overwrite = False,
) -> None:
    """Write the model's proposals for each slide to DIR/<stem>.geojson."""
    segmenter = Segmenter(ModelFile.open(model), device=device, float32=float32)

    def work(path: Path, shares_name: bool) -> None:
        with open_slide(path, mpp=mpp) as slide:
            if mpp and slide.file_mpp and abs(mpp / slide.file_mpp - 1) > 0.05:
                console.say(f"{path}: taken as {mpp:g} µm/px, although the file says {slide.file_mpp:.4g}.")
            _segment(segmenter, slide, min_area, geojson_path(slide, output, shares_name), overwrite)

    console.for_each_slide(slides, work)


def _segment(segmenter: Segmenter, slide: Slide, min_area_um2: float, path: Path, overwrite: bool) -> None:
    slide.require_mpp()
    check_writable(path, overwrite=True)
    with console.watching(slide.path.name) as monitor, Document(slide.fingerprint) as document:
        try:
            document.refresh()
        except StoreError as error:
            document.save_error = error
        content = proposals_as_geojson(segmenter, slide, document, min_area_um2, monitor)
    if document.save_error:
        console.say(f"The window will not have these proposals. {document.save_error}")
    write_atomically(path, content, overwrite=overwrite)
    written = feature_count(content)
    print(f"{path}: {written} regions" if written else f"{path}: no tissue was found")
