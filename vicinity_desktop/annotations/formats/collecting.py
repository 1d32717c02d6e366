"""What every reader shares: turning the objects it finds into valid regions, and counting what it cannot keep."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from vicinity_desktop.annotations.classes import TissueClass, clean_class_name
from vicinity_desktop.annotations.regions import Identity, Region, State, derived_id, outline_digest
from vicinity_desktop.annotations.shapes import repaired
from vicinity_desktop.slides.source import Color

LARGEST_COORDINATE_PX = 1_000_000
NO_SHAPE = "with missing or unusable coordinates"
UNNAMED = Identity(id="", state=State.DRAWN)


@dataclass(frozen=True)
class AnnotationFile:
    regions: list[Region]
    classes: list[TissueClass]
    left_out: Counter[str]
    """How many objects were dropped, by reason."""
    repaired: int
    in_scanner_frame: bool
    """The format counts from the corner of the whole scan, not from that of the scanned area as QuPath does."""

    def notes(self) -> list[str]:
        notes = [f"Left out {count} {reason}." for reason, count in self.left_out.items()]
        return notes + [f"Repaired {self.repaired} that crossed themselves."] * bool(self.repaired)


def points_of(coordinates: Any) -> Any:
    """N × 2 numbers. Raises ValueError or TypeError for anything else, NaN included."""
    points = np.array(coordinates, float, ndmin=2)[:, :2]
    if points.shape[1:] != (2,) or not (np.abs(points) <= LARGEST_COORDINATE_PX).all():
        raise ValueError("not coordinates on a slide")
    return points


def shape_through(points: Any) -> shapely.Geometry:
    """An area through three or more points, a line through two, or a point."""
    return (shapely.Point, shapely.LineString, shapely.Polygon)[min(len(points), 3) - 1](points)


def hex_color(text: str) -> Color | None:
    try:
        red, green, blue = bytes.fromhex(text.removeprefix("#"))
    except ValueError:
        return None
    return red, green, blue


class Collector:
    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self._regions: dict[str, Region] = {}
        self._classes: dict[str, TissueClass] = {}
        self._repaired = 0

    def tissue_class(self, text: str | None, color: Color | None) -> str | None:
        """Note a class, and return its clean name."""
        name = clean_class_name(text or "")
        if name and name not in self._classes:
            self._classes[name] = TissueClass(name, color) if color else TissueClass.named(name)
        return name

    def valid(self, shape: shapely.Geometry) -> shapely.Geometry:
        if shapely.get_dimensions(shape) < 2:
            return shape
        self._repaired += not shapely.is_valid(shape)
        return repaired(shape)

    def add(self, identity: Identity, shapes: Sequence[shapely.Geometry]) -> None:
        """Add valid shapes. Without a UUID of its own, a region gets one from its content, so it imports only once."""
        if not (shapes := [shape for shape in shapes if not shape.is_empty]):
            self.left_out["with no extent"] += 1
        for shape in shapes:
            try:
                region_id = str(uuid.UUID(identity.id))
            except ValueError:
                region_id = derived_id(outline_digest(shape, identity.class_name), identity.name)
            while region_id in self._regions:
                region_id = derived_id(region_id, len(self._regions))
            self._regions[region_id] = Region(replace(identity, id=region_id), shape)

    def result(self, *, in_scanner_frame: bool) -> AnnotationFile:
        classes = list(self._classes.values())
        return AnnotationFile(list(self._regions.values()), classes, self.left_out, self._repaired, in_scanner_frame)
