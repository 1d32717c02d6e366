"""A region: an outline, and what is known about it."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import shapely

from vicinity_desktop.annotations.shapes import straightened
from vicinity_desktop.slides.source import Box, Color

_ID_SPACE = uuid.UUID("6f1c0b0e-5d0a-4c59-9d55-7a3f1f6b8e21")


class State(StrEnum):
    PROPOSED = "proposed"
    ACCEPTED = "accepted"
    DRAWN = "drawn"
    ERASED = "erased"
    """An area that a person cleared, where the model may not propose. It is never exported."""


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Everything about a region but its outline."""

    id: str
    state: State
    class_name: str | None = None
    name: str | None = None
    color: Color | None = None
    """The object's own colour in QuPath, which overrides its class's."""
    model: str | None = None
    """The model that proposed it."""
    metadata: tuple[tuple[str, str], ...] = ()
    measurements: tuple[tuple[str, float], ...] = ()

    @property
    def claims_tissue(self) -> bool:
        """Whether proposals flow around it. Unclassified regions and `Region*` only mark areas."""
        if self.state is State.ERASED:
            return True
        return self.state is not State.PROPOSED and self.class_name not in (None, "Region*")


@dataclass(frozen=True, eq=False)
class Region:
    """`shape` is in QuPath's frame. It is an area, or for imported objects points or lines."""

    identity: Identity
    shape: shapely.Geometry

    @property
    def is_area(self) -> bool:
        return bool(shapely.get_dimensions(self.shape) == 2)


def new_id() -> str:
    return str(uuid.uuid4())


def derived_id(*parts: object) -> str:
    """The same UUID for the same parts, on any machine."""
    return str(uuid.uuid5(_ID_SPACE, repr(parts)))


def proposal_id(slide: str, class_name: str | None, bounds: Box) -> str:
    """Stays with a proposal through exports and its acceptance."""
    return derived_id(slide, class_name, *(round(side) for side in bounds))


def outline_digest(shape: shapely.Geometry, class_name: str | None) -> str:
    """Changes with a region's outline or class, but not with where its rings start or which way they run."""
    return outline_digests([shape], [class_name])[0]


def outline_digests(shapes: Any, class_names: Sequence[str | None]) -> list[str]:
    plain = shapely.normalize(straightened(shapes))
    hundredths = np.rint(shapely.get_coordinates(plain) * 100).astype("<i8")
    outlines = np.split(hundredths, shapely.get_num_coordinates(plain).cumsum()[:-1])
    return [
        hashlib.sha256(repr(name).encode() + outline.tobytes()).hexdigest()[:16]
        for name, outline in zip(class_names, outlines, strict=True)
    ]
