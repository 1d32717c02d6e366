"""The commands that write annotation files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from vicinity_desktop.annotations.document import Document, open_slide
from vicinity_desktop.annotations.formats.collecting import AnnotationFile
from vicinity_desktop.annotations.formats.export import Exported, choose, export_geojson
from vicinity_desktop.annotations.formats.reading import read_annotations
from vicinity_desktop.annotations.importing import count_outside, other_frame, placed_on, shifted
from vicinity_desktop.cli import console
from vicinity_desktop.errors import OutputError, StoreError
from vicinity_desktop.inference.batch import geojson_path
from vicinity_desktop.slides.slide import Slide


class Frame(StrEnum):
    QUPATH = "qupath"
    SCANNER = "scanner"


def _report(path: Path, result: Exported) -> None:
    if result.too_small:
        console.say(f"{path}: left out {result.too_small} smaller than a pixel.")
    print(f"{path}: {result.written} regions")


def export(
    slides: console.Slides,
    output: console.OutputFolder,
    reviewed_only: Annotated[bool, typer.Option("--reviewed-only", help="Leave out the model's proposals.")] = False,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Only this class. May be repeated.")] = None,
    mpp: console.Mpp = None,
    overwrite: console.Overwrite = False,
) -> None:
    """Write each slide's stored annotations, corrections included, to DIR/<stem>.geojson."""

    def work(path: Path, shares_name: bool) -> None:
        with open_slide(path, mpp=mpp) as slide, Document.open(slide.fingerprint) as document:
            if note := document.take_recovery_note():
                console.say(f"{path}: {note}")
            content, target = document.content, geojson_path(slide, output, shares_name)
        if not content.cells and not content.marks:
            raise StoreError(f"{path}: it has no stored annotations. Segment it, or annotate it in the window.")
        names = [tissue.name for tissue in content.classes]
        if unknown := [name for name in classes or [] if name not in names]:
            raise StoreError(f"{path}: it has no class '{unknown[0]}'. Its classes are: {', '.join(names)}.")
        regions = choose(content.regions(), reviewed_only=reviewed_only, classes=classes or None)
        _report(target, export_geojson(regions, content.classes, target, overwrite=overwrite))

    raise typer.Exit(0 if console.for_each_slide(console.slides_named(slides), work) else 1)


def convert(
    file: Annotated[Path, typer.Argument(help="QuPath GeoJSON, ASAP XML or ImageScope XML.", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.geojson", help="The file to write.")],
    slide: Annotated[
        Path | None, typer.Option(help="The slide it was drawn on, to place and check the regions.")
    ] = None,
    frame: Annotated[
        Frame | None, typer.Option(help="Where the file counts from. By default: scanner for XML, qupath for GeoJSON.")
    ] = None,
    reviewed: Annotated[bool, typer.Option("--reviewed", help="A person has checked the proposals in it.")] = False,
    mpp: console.Mpp = None,
    overwrite: console.Overwrite = False,
) -> None:
    """Turn an annotation file into GeoJSON that QuPath loads."""
    if output.suffix.lower() not in (".geojson", ".json"):
        raise OutputError(f"{output}: QuPath would find nothing in a file of this name. End it in .geojson.")
    if frame is Frame.SCANNER and slide is None:
        raise OutputError(f"{file}: the scanner's frame differs from slide to slide. Name the slide with --slide.")
    found = read_annotations(file, reviewed=reviewed)
    for note in found.notes():
        console.say(f"{file}: {note}")
    if slide:
        with open_slide(slide, mpp=mpp) as opened:
            found = _place(found, file, opened, frame)
    _report(output, export_geojson(found.regions, found.classes, output, overwrite=overwrite))


def _place(found: AnnotationFile, file: Path, slide: Slide, frame: Frame | None) -> AnnotationFile:
    placed = {None: placed_on(found, slide), Frame.QUPATH: found, Frame.SCANNER: shifted(found, slide.offset_px)}[frame]
    if outside := count_outside(placed, slide):
        cure = "Check that they were drawn on it."
        if frame is None and other_frame(found, slide):
            other = Frame.QUPATH if found.in_scanner_frame else Frame.SCANNER
            cure = f"The slide's bounds offset {slide.offset_px} would explain it: add --frame {other}."
        console.say(f"{file}: {outside} of {len(found.regions)} regions reach outside {slide.path.name}. {cure}")
    return placed
