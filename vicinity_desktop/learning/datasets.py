"""Labelled slides: from annotation files, from the window's store, or from masks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vicinity_desktop.annotations.classes import TissueClass, clean_class_name, is_ignored
from vicinity_desktop.annotations.document import Document, open_slide
from vicinity_desktop.annotations.formats.reading import ANNOTATION_SUFFIXES, read_annotations
from vicinity_desktop.annotations.importing import count_outside, placed_on
from vicinity_desktop.annotations.regions import Region
from vicinity_desktop.annotations.shapes import polygons_of
from vicinity_desktop.errors import SlideError, TrainingDataError
from vicinity_desktop.learning.labels import UNLABELLED, Labels, MaskFile, Outlines
from vicinity_desktop.learning.tables import SlideFinder, read_table
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.formats import slide_stem, slides_in
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Color


@dataclass(frozen=True, eq=False)
class LabelledSlide:
    path: Path
    mpp: float | None
    """Overrides the file's own."""
    labels: Labels
    group: str
    """Slides of one group, such as a patient, are never split between training and testing."""
    collection: str = ""
    """Training gives a small collection more than its share by area."""
    colors: dict[str, Color] = field(default_factory=dict)


def label_names(slides: Sequence[LabelledSlide]) -> list[str]:
    names = list(dict.fromkeys(name for slide in slides for name in slide.labels.names))
    if len(names) >= UNLABELLED:
        raise TrainingDataError(f"{slides[0].path.parent}: {len(names)} classes are too many. Merge them to under 255.")
    return names


def find_labelled_slides(
    folder: Path, *, mpp: float | None = None, prefer_stored: bool = False, monitor: Monitor = UNWATCHED
) -> list[LabelledSlide]:
    """An image-and-mask set if the folder has an index.csv, or else its slides as `annotated_slides` finds them."""
    if not folder.is_dir():
        raise TrainingDataError(f"{folder}: there is no such folder. Name the folder that holds the labelled slides.")
    if (folder / "index.csv").exists():
        slides = _masked_images(folder, mpp)
    else:
        slides = annotated_slides(slides_in(folder), mpp=mpp, prefer_stored=prefer_stored, monitor=monitor)
    if not slides:
        raise TrainingDataError(
            f"{folder}: no labelled slides. Put an annotation file of the same name beside each slide, "
            "annotate them in the window, or list images and masks in index.csv."
        )
    return slides


def _masked_images(folder: Path, mpp: float | None) -> list[LabelledSlide]:
    names: dict[int, str] = {}
    for row in read_table(folder / "classes.csv", ("value", "name")):
        value, name = row.number("value"), clean_class_name(row.text("name"))
        if value == UNLABELLED:
            continue
        if not name or not value.is_integer() or not 0 <= value < 1 << 16 or names.setdefault(int(value), name) != name:
            raise row.fault("a class needs a name, and a whole value of its own")
    slides = [
        LabelledSlide(
            path=row.file("image"),
            mpp=row.number("mpp") if row.text("mpp") else mpp,
            labels=MaskFile(row.file("mask"), names),
            group=row.text("group") or row.text("image"),
            collection=str(folder),
        )
        for row in read_table(folder / "index.csv", ("image", "mask"))
    ]
    return list({slide.path: slide for slide in slides}.values()) if names else []


def outlines_of(regions: Iterable[Region]) -> Outlines:
    """Only classified areas that a person drew or accepted are labels."""
    return Outlines(
        [
            (polygon, None if is_ignored(name) else name)
            for region in regions
            if region.identity.claims_tissue and (name := region.identity.class_name)
            for polygon in polygons_of(region.shape)
        ]
    )


def outlines_in_file(path: Path, slide: Slide, monitor: Monitor = UNWATCHED) -> tuple[Outlines, Sequence[TissueClass]]:
    file = placed_on(read_annotations(path), slide)
    for note in file.notes():
        monitor.notice(f"{path}: {note}")
    if outside := count_outside(file, slide):
        monitor.notice(f"{path}: {outside} regions reach outside {slide.path.name}. Check that they are its own.")
    return outlines_of(file.regions), file.classes


def annotated_slides(
    paths: Sequence[Path], *, mpp: float | None = None, prefer_stored: bool = False, monitor: Monitor = UNWATCHED
) -> list[LabelledSlide]:
    """Those with an annotation file of the same name, or with work stored by the window. The rest are named.

    A groups.csv beside the slides gives their groups.
    """
    folders = {path.parent for path in paths}
    files = {(folder, path.name.casefold()): path for folder in folders for path in folder.iterdir()}
    groups = {path: group for folder in folders for path, group in _groups_in(folder, monitor).items()}
    slides = []
    for number, path in enumerate(paths):
        monitor.step("Reading the annotations", number, len(paths))
        bases = slide_stem(path), path.stem, path.name
        keys = ((path.parent, f"{base}{suffix}".casefold()) for base in bases for suffix in ANNOTATION_SUFFIXES)
        found = list(dict.fromkeys(files[key] for key in keys if key in files))
        if len(found) > 1:
            raise TrainingDataError(f"{path}: both {found[0].name} and {found[1].name} could be its labels. Keep one.")
        try:
            labelled = _annotated(path, found[0] if found else None, mpp, prefer_stored, monitor)
        except SlideError as error:
            if found:
                raise
            monitor.notice(f"Left out: {error}")
            continue
        if labelled:
            if groups and path not in groups:
                monitor.notice(f"{path}: groups.csv does not list it, so it counts as a patient of its own.")
            slides.append(replace(labelled, group=groups.get(path, labelled.group)))
    return slides


def _annotated(
    path: Path, file: Path | None, mpp: float | None, prefer_stored: bool, monitor: Monitor
) -> LabelledSlide | None:
    with open_slide(path, mpp=mpp) as slide, Document.open(slide.fingerprint) as document:
        if note := document.take_recovery_note():
            monitor.notice(f"{path}: {note}")
        outlines, classes = outlines_of(document.content.decisions()), list(document.content.classes)
        if file and outlines.names:
            used = "the window's annotations" if prefer_stored else file.name
            monitor.notice(f"{path}: it has both an annotation file and work in the window. Using {used}.")
        if file and not (prefer_stored and outlines.names):
            outlines, classes[:] = outlines_in_file(file, slide, monitor)
        if outlines.names:
            colors = {tissue.name: tissue.color for tissue in classes}
            return LabelledSlide(path, slide.require_mpp(), outlines, group=slide.fingerprint, colors=colors)
    lacks = (
        "classified area that a person drew or accepted"
        if file
        else "annotation file of the same name, nor work in the window"
    )
    monitor.notice(f"{file or path}: left out, as it has no {lacks}.")
    return None


def _groups_in(folder: Path, monitor: Monitor) -> dict[Path, str]:
    groups: dict[Path, str] = {}
    finder, table = SlideFinder(folder), folder / "groups.csv"
    for row in read_table(table, ("slide", "group")) if table.exists() else []:
        if (path := finder.find(row)) is None:
            monitor.notice(f"{table}, line {row.line}: there is no slide '{row.text('slide')}'.")
        elif (group := row.text("group").casefold()) and groups.setdefault(path, group) != group:
            raise row.fault(f"'{row.text('slide')}' is in another group further up")
    return groups
