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

from vicinity_desktop.annotations.classes import folded
from vicinity_desktop.errors import TrainingDataError

UNLABELLED = 255
LabelMap = NDArray[np.uint8]
"""Height × width indices into a list of label names, or `UNLABELLED`."""


class Truth(Protocol):
    """The labels of one slide, loaded."""

    def read(self, x: int, y: int, width: int, height: int, *, downsample: float) -> LabelMap:
        """As `Slide.read`. Each pixel takes the label at its centre."""


class Labels(Protocol):
    """The labels of one slide, before they are loaded."""

    @property
    def names(self) -> list[str]: ...

    def load(self, label_names: Sequence[str], size_px: tuple[int, int]) -> Truth: ...


def _centres(start: int, count: int, downsample: float) -> NDArray[np.intp]:
    return ((np.arange(count) + start + 0.5) * downsample).astype(np.intp)


@dataclass(frozen=True)
class MaskFile:
    path: Path
    names_by_value: Mapping[int, str]

    @property
    def names(self) -> list[str]:
        return list(self.names_by_value.values())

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
        rows, cols = _centres(y, height, downsample), _centres(x, width, downsample)
        window = self.labels.take(rows, axis=0, mode="clip").take(cols, axis=1, mode="clip")
        window[rows >= self.labels.shape[0]] = window[:, cols >= self.labels.shape[1]] = UNLABELLED
        return window


@dataclass(frozen=True)
class Outlines:
    """Polygons with their label names. A name of None marks an area to leave unlabelled."""

    polygons: Sequence[tuple[shapely.Polygon, str | None]]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.polygons if name is not None))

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


@dataclass(frozen=True, eq=False)
class Within:
    """Labels, kept only in some patches of a grid."""

    labels: Labels
    patches: NDArray[np.bool_]
    patch_px: float

    @property
    def names(self) -> list[str]:
        return self.labels.names

    def load(self, label_names: Sequence[str], size_px: tuple[int, int]) -> Truth:
        return _Clipped(self.labels.load(label_names, size_px), self)


@dataclass(frozen=True)
class _Clipped:
    truth: Truth
    to: Within

    def read(self, x: int, y: int, width: int, height: int, *, downsample: float) -> LabelMap:
        labels, step = self.truth.read(x, y, width, height, downsample=downsample), downsample / self.to.patch_px
        kept = self.to.patches.take(_centres(y, height, step), 0, mode="clip").take(
            _centres(x, width, step), 1, mode="clip"
        )
        labels[~kept] = UNLABELLED
        return labels


def _negated(label: str) -> str | None:
    """X, folded, for "Not X"."""
    first, _, rest = label.partition(" ")
    return folded(rest) if first.casefold() == "not" else None


def classes_meant(label: str, class_names: Sequence[str], aliases: Mapping[str, str]) -> list[int]:
    """The classes that a label allows: its own, its alias's, or for "Not X" all but X. Empty if it fits none."""
    if label in class_names:
        return [class_names.index(label)]
    index = {folded(name): number for number, name in enumerate(class_names)}
    index = {folded(alias): index[folded(name)] for alias, name in aliases.items() if folded(name) in index} | index
    name = folded(label)
    if name in index:
        return [index[name]]
    excluded = index.get(_negated(label) or "")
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
    return names if len(names) <= 2 else [name for name in names if _negated(name) not in set(map(folded, names))]
