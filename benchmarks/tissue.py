"""Labelled fields that the starter recipe holds out, and composites made of them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from vicinity_desktop.learning.datasets import LabelledSlide, find_labelled_slides
from vicinity_desktop.learning.labels import UNLABELLED
from vicinity_desktop.slides.grid import mirrored
from vicinity_desktop.slides.slide import Slide


@dataclass(frozen=True)
class Field:
    """At 1 µm/px. `labels` indexes `names`."""

    pixels: np.ndarray
    labels: np.ndarray
    names: list[str]


def split(data: Path, organ: str) -> tuple[list[LabelledSlide], list[LabelledSlide]]:
    """What the second stage of models/recipe.py learnt from, and what it did not see."""
    slides = find_labelled_slides(data / organ)
    held_out = {
        "colon": [each for each in slides if each.group in ("slide05", "slide10")],
        "lung": slides[3::4],
        "breast": slides[1:],
    }[organ]
    return [each for each in slides if each not in held_out], held_out


def read_field(labelled: LabelledSlide) -> Field:
    names = labelled.labels.names
    with Slide(labelled.path, mpp=labelled.mpp) as slide:
        downsample = 1 / slide.require_mpp()
        truth = labelled.labels.load(names, (slide.width_px, slide.height_px))
        pixels, labels = (each.read(0, 0, *slide.size_at(downsample), downsample=downsample) for each in (slide, truth))
    return Field(pixels, labels, names)


def composite(fields: list[Field], side: int, rng: np.random.Generator, *, classes: int = 3) -> Field:
    """Fields of one class each, mirrored to size and joined along random smooth borders."""
    by_class: dict[int, list[Field]] = {}
    for field in sorted(fields, key=lambda field: -(field.labels != UNLABELLED).sum()):
        by_class.setdefault(int(field.labels.min()), []).append(field)
    chosen = [by_class[label][0] for label in rng.permutation(sorted(by_class))[:classes]]
    heights = [cv2.resize(rng.standard_normal((4, 4)), (side, side), interpolation=cv2.INTER_CUBIC) for _ in chosen]
    owners = np.argmax(heights, axis=0)
    pixels, labels = np.zeros((side, side, 3), np.uint8), np.zeros((side, side), np.uint8)
    for number, field in enumerate(chosen):
        where = np.ix_(*(mirrored(np.arange(side) + rng.integers(size), size) for size in field.labels.shape))
        mine = owners == number
        pixels[mine], labels[mine] = field.pixels[where][mine], field.labels[where][mine]
    return Field(pixels, labels, fields[0].names)
