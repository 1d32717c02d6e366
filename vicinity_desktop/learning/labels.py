"""Ground truth, from a mask or from outlines, and what each label says about a model's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from vicinity_desktop.errors import TrainingDataError

UNLABELLED = 255
LabelMap = NDArray[np.uint8]
"""Height × width indices into a list of label names, or `UNLABELLED`."""


class Truth(Protocol):
    """The labels of one slide, loaded."""

    def read(self, x: int, y: int, width: int, height: int, *, downsample: float) -> LabelMap:
        """As `Slide.read`. Each pixel takes the label at its centre."""


@dataclass(frozen=True)
class MaskFile:
    path: Path
    names_by_value: Mapping[int, str]

    @property
    def names(self) -> list[str]:
        return list(self.names_by_value.values())

    def names_present(self) -> set[str]:
        return {
            self.names_by_value[value] for value in np.unique(self._values()).tolist() if value in self.names_by_value
        }

    def _values(self) -> NDArray[np.integer]:
        try:
            with Image.open(self.path) as image:
                values = np.asarray(image)
        except OSError as error:
            raise TrainingDataError(f"{self.path}: the mask cannot be read ({error}). Save it as a PNG.") from error
        if values.ndim == 3 and values.shape[2] >= 3 and (values[..., :3] == values[..., :1]).all():
            return values[..., 0]
        return values

    def load(self, label_names: Sequence[str], size_px: tuple[int, int]) -> Truth:
        values = self._values()
        if values.shape != size_px[::-1]:
            raise TrainingDataError(
                f"{self.path}: a mask must be one channel of {size_px[0]} × {size_px[1]} px, like its image. "
                "Save it again with one class value for each pixel."
            )
        counts = np.bincount(values.ravel(), minlength=256)
        if unknown := set(np.flatnonzero(counts).tolist()) - {*self.names_by_value, UNLABELLED}:
            raise TrainingDataError(
                f"{self.path}: the value {min(unknown)} is not in classes.csv. Add it, or use 255 for unlabelled."
            )
        table = np.full(max(len(counts), max(self.names_by_value) + 1), UNLABELLED, np.uint8)
        table[list(self.names_by_value)] = [label_names.index(name) for name in self.names]
        return _Raster(table[values.astype(np.uint16)])


@dataclass(frozen=True)
class _Raster:
    labels: LabelMap

    def read(self, x: int, y: int, width: int, height: int, *, downsample: float) -> LabelMap:
        rows, cols = (
            ((np.arange(count) + start + 0.5) * downsample).astype(int) for start, count in ((y, height), (x, width))
        )
        window = self.labels.take(rows, axis=0, mode="clip").take(cols, axis=1, mode="clip")
        window[rows >= self.labels.shape[0]] = window[:, cols >= self.labels.shape[1]] = UNLABELLED
        return window


@dataclass(frozen=True)
class Outlines:
    """Polygons with their label names. A name of None marks an area to leave unlabelled."""

    polygons: Sequence[tuple[shapely.Polygon, str | None]]

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.polygons if name is not None]

    def names_present(self) -> set[str]:
        return set(self.names)

    def load(self, label_names: Sequence[str], size_px: tuple[int, int]) -> Truth:
        # Largest first, so that a region inside another wins.
        ordered = sorted(self.polygons, key=lambda pair: -pair[0].area)
        values = [UNLABELLED if name is None else label_names.index(name) for _, name in ordered]
        return _Vector(shapely.STRtree([polygon for polygon, _ in ordered]), values)


@dataclass(frozen=True)
class _Vector:
    tree: shapely.STRtree
    values: list[int]

    def read(self, x: int, y: int, width: int, height: int, *, downsample: float) -> LabelMap:
        labels = np.full((height, width), UNLABELLED, np.uint8)
        left, top, right, bottom = np.array([x - 2, y - 2, x + width + 2, y + height + 2]) * downsample
        for index in sorted(self.tree.query(shapely.box(left, top, right, bottom))):
            clipped = shapely.clip_by_rect(self.tree.geometries[index], left, top, right, bottom)
            rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(clipped))]
            sixteenths = [((ring / downsample - (x + 0.5, y + 0.5)) * 16).round().astype(np.int32) for ring in rings]
            cv2.fillPoly(labels, sixteenths, (self.values[index],), shift=4)
        return labels


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def classes_meant(label: str, class_names: Sequence[str], aliases: Mapping[str, str]) -> list[int]:
    """The classes that a label allows: its own, its alias's, or for "Not X" all but X. Empty if it fits none."""
    if label in class_names:
        return [class_names.index(label)]
    index = {_folded(name): number for number, name in enumerate(class_names)}
    index = {_folded(alias): index[_folded(name)] for alias, name in aliases.items() if _folded(name) in index} | index
    name = _folded(label)
    if name in index:
        return [index[name]]
    excluded = index.get(name.removeprefix("not "))
    return [] if excluded is None else [number for number in range(len(class_names)) if number != excluded]


def allowed_classes(
    label_names: Sequence[str], class_names: Sequence[str], aliases: Mapping[str, str]
) -> NDArray[np.bool_]:
    """Labels × classes, by `classes_meant`."""
    allowed = np.zeros((len(label_names), len(class_names)), bool)
    for row, label in zip(allowed, label_names, strict=True):
        row[classes_meant(label, class_names, aliases)] = True
    return allowed


def classes_for(label_names: Sequence[str]) -> list[str]:
    """The classes that a set of labels calls for. "Not X" is a class only where X is the one other label."""
    names = list(label_names)
    negations = {f"not {_folded(name)}" for name in names}
    return names if len(names) <= 2 else [name for name in names if _folded(name) not in negations]
