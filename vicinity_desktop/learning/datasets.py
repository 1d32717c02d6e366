"""Labelled slides: finding them in a folder, and splitting them by group."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vicinity_desktop.annotations.classes import clean_class_name, is_ignored
from vicinity_desktop.annotations.document import open_slide
from vicinity_desktop.annotations.formats.reading import ANNOTATION_SUFFIXES, read_annotations
from vicinity_desktop.annotations.importing import count_outside, placed_on
from vicinity_desktop.annotations.shapes import polygons_of
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.learning.labels import UNLABELLED, MaskFile, Outlines
from vicinity_desktop.learning.tables import read_table
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.formats import slide_stem, slides_in
from vicinity_desktop.slides.source import Color


@dataclass(frozen=True, eq=False)
class LabelledSlide:
    path: Path
    mpp: float | None
    """Overrides the file's own."""
    labels: MaskFile | Outlines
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
    folder: Path, *, mpp: float | None = None, monitor: Monitor = UNWATCHED
) -> list[LabelledSlide]:
    """An image-and-mask set if the folder has an index.csv, or else slides beside their annotation files."""
    if not folder.is_dir():
        raise TrainingDataError(f"{folder}: there is no such folder. Name the folder that holds the labelled slides.")
    slides = _masked_images(folder, mpp) if (folder / "index.csv").exists() else _annotated_slides(folder, mpp, monitor)
    if not slides:
        raise TrainingDataError(
            f"{folder}: no labelled slides. Put an annotation file of the same name beside each slide, "
            "or list images and masks in index.csv."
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


def _annotated_slides(folder: Path, mpp: float | None, monitor: Monitor) -> list[LabelledSlide]:
    files = {path.name.casefold(): path for path in folder.iterdir()}
    slides = []
    for path in slides_in(folder):
        names = (
            f"{base}{suffix}".casefold()
            for base in (slide_stem(path), path.stem, path.name)
            for suffix in ANNOTATION_SUFFIXES
        )
        found = list(dict.fromkeys(files[name] for name in names if name in files))
        if len(found) > 1:
            raise TrainingDataError(f"{path}: both {found[0].name} and {found[1].name} could be its labels. Keep one.")
        if not found:
            monitor.notice(f"{path}: left out, as it has no annotation file of the same name.")
            continue
        with open_slide(path, mpp=mpp) as slide:
            file = placed_on(read_annotations(found[0]), slide)
            if outside := count_outside(file, slide):
                monitor.notice(f"{found[0]}: {outside} regions reach outside {path.name}. Check that they are its own.")
            outlines = Outlines(
                [
                    (polygon, None if is_ignored(name) else name)
                    for region in file.regions
                    if region.identity.claims_tissue and (name := region.identity.class_name)
                    for polygon in polygons_of(region.shape)
                ]
            )
            if outlines.names:
                colors = {tissue.name: tissue.color for tissue in file.classes}
                slides.append(
                    LabelledSlide(path, slide.require_mpp(), outlines, group=slide.fingerprint, colors=colors)
                )
            else:
                monitor.notice(f"{found[0]}: left out, as it has no classified area that a person drew or accepted.")
    return slides


def split_by_group(slides: Sequence[LabelledSlide], folds: int, *, seed: int = 0) -> list[list[LabelledSlide]]:
    """Up to `folds` parts with about equal numbers of groups."""
    groups = sorted({slide.group for slide in slides})
    random.Random(seed).shuffle(groups)
    fold_of = {group: number % folds for number, group in enumerate(groups)}
    return [[slide for slide in slides if fold_of[slide.group] == fold] for fold in range(min(folds, len(groups)))]
