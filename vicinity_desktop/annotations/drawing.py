"""Annotations as pixels. OpenCV draws without the interpreter lock, so a window can do this in the background."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from vicinity_desktop.annotations.content import CellContent, Content
from vicinity_desktop.annotations.pieces import on_grid_lines
from vicinity_desktop.annotations.regions import Identity, State
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Color, Pixels

Layer = NDArray[np.uint8]
"""Height × width × RGBA, premultiplied."""
Paths = list[NDArray[np.int32]]

SELECTED_COLOR: Color = (255, 235, 0)
_FRACTION_BITS = 3
_MARGIN = 8
_DASH = 7


@dataclass(frozen=True, kw_only=True)
class Look:
    fill: bool = True
    opacity: float = 0.35
    """Of a confirmed region's fill. A proposal's is fainter."""
    hidden: frozenset[str | None] = frozenset()
    pixel_ratio: float = 1
    selected_ids: frozenset[str] = frozenset()
    selected_pieces: Mapping[Cell, Sequence[shapely.Geometry]] = field(default_factory=dict)


class _Rings:
    """The rings of several areas in one array, with the places where a cut interrupts their outlines."""

    def __init__(self, shapes: ArrayLike) -> None:
        polygons, shape_of_polygon = shapely.get_parts(shapes, return_index=True)
        rings, polygon_of_ring = shapely.get_rings(polygons, return_index=True)
        self.points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
        self._ring_starts = np.searchsorted(ring_of_point, np.arange(len(rings) + 1))
        on_line = on_grid_lines(self.points)
        is_cut = np.logical_or(*(on_line[1:] & (self.points[1:] == self.points[:-1])).T)
        self._line_starts = np.union1d(self._ring_starts, np.flatnonzero(is_cut) + 1)
        self._first_rings = np.searchsorted(shape_of_polygon[polygon_of_ring], np.arange(np.size(shapes) + 1))
        self._first_lines = np.searchsorted(self._line_starts, self._ring_starts[self._first_rings]).tolist()

    def paths(self, origin: NDArray[np.float64], downsample: float) -> list[tuple[Paths, Paths]]:
        """For each area, its rings to fill and its lines to draw, without the detail that is finer than a pixel."""
        fixed = ((self.points / downsample - origin - 0.5) * (1 << _FRACTION_BITS)).round().astype(np.int32)
        coarse = (self.points / (1.5 * downsample)).astype(np.int32).view(np.int64).ravel()  # x and y as one number
        kept = np.ones(len(fixed), bool)
        kept[1:] = coarse[1:] != coarse[:-1]
        kept[self._line_starts[:-1]] = kept[self._line_starts[1:] - 1] = True
        fixed, places = np.compress(kept, fixed, axis=0), np.concatenate([[0], kept.cumsum()])
        rings, lines = (
            [fixed[a:b] for a, b in pairwise(places[each].tolist())] for each in (self._ring_starts, self._line_starts)
        )
        return [
            (rings[slice(*ring_range)], lines[slice(*line_range)])
            for ring_range, line_range in zip(
                pairwise(self._first_rings.tolist()), pairwise(self._first_lines), strict=True
            )
        ]


_prepared: WeakKeyDictionary[CellContent, tuple[list[Identity], _Rings]] = WeakKeyDictionary()


def _prepare(cell: CellContent) -> tuple[list[Identity], _Rings]:
    if (known := _prepared.get(cell)) is None:
        shapes = np.array([piece.shape for piece in cell.shown])
        order = np.argsort(-shapely.area(shapes))  # a region inside another stays visible
        known = _prepared[cell] = [cell.shown[index].identity for index in order], _Rings(shapes[order])
    return known


def draw(content: Content, look: Look, x: int, y: int, width: int, height: int, *, downsample: float) -> Layer | None:
    """A rectangle given as to `Slide.read`, or None if it is empty. Proposals are dashed, confirmed regions solid."""
    left, top, right, bottom = (
        side * downsample for side in (x - _MARGIN, y - _MARGIN, x + width + _MARGIN, y + height + _MARGIN)
    )
    cells = [cell for cell in content.occupied_cells((left, top, right, bottom)) if content.at(cell).shown]
    if not cells and not content.marks:
        return None
    layer, origin = np.zeros((height, width, 4), np.uint8), np.array([x, y], float)
    dashed: dict[Color, Paths] = {}
    solid: dict[Color, Paths] = {}
    selected: Paths = []
    for cell in cells:
        identities, rings = _prepare(content.at(cell))
        for identity, (to_fill, lines) in zip(identities, rings.paths(origin, downsample), strict=True):
            if identity.class_name in look.hidden:
                continue
            color, proposed = content.color_of(identity), identity.state is State.PROPOSED
            (dashed if proposed else solid).setdefault(_line_color(color), []).extend(lines)
            if look.fill and (proposed or identity.claims_tissue):
                alpha = look.opacity * (0.7 if proposed else 1)
                cv2.fillPoly(layer, to_fill, [channel * alpha for channel in (*color, 255)], shift=_FRACTION_BITS)
        if shapes := look.selected_pieces.get(cell):
            selected += [line for _, lines in _Rings(shapes).paths(origin, downsample) for line in lines]

    # Zoomed far out, heavy lines would hide the tissue.
    weight = look.pixel_ratio * (2 if downsample * look.pixel_ratio < 8 else 1)
    period = round(_DASH * look.pixel_ratio)
    dashes = _dashes(period, width, height)[y % (6 * period) :, x % (6 * period) :][:height, :width]
    _outline(layer, dashed, weight, dashes)
    _outline(layer, solid, weight)
    _outline(layer, {SELECTED_COLOR: selected} if selected else {}, 2 * look.pixel_ratio)
    _draw_marks(layer, content, look, shapely.box(left, top, right, bottom), origin, downsample)
    return layer


@cache
def _line_color(color: Color) -> Color:
    """A pale colour is deepened, as it would be lost among pale tissue and glass."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(channel / 255 for channel in color))
    if lightness <= 0.55:
        return color
    red, green, blue = (round(255 * each) for each in colorsys.hls_to_rgb(hue, 0.36, min(1, 2 * saturation)))
    return red, green, blue


def _outline(layer: Layer, lines: Mapping[Color, Paths], width: float, mask: NDArray[np.uint8] | None = None) -> None:
    """Thin lines that are then widened, which is many times faster than OpenCV's thick ones."""
    if not lines:
        return
    ink = np.zeros_like(layer)
    for color, paths in lines.items():
        _stroke(ink, paths, color, 1)
    cv2.dilate(ink, np.ones((round(width),) * 2, np.uint8), ink)
    showing = cv2.cvtColor(255 - cv2.extractChannel(ink, 3), cv2.COLOR_GRAY2RGBA)
    showing[..., 3] = showing[..., 0]
    cv2.add(ink, cv2.multiply(layer, showing, scale=1 / 255), layer, mask)


def _stroke(layer: Layer, lines: Paths, color: Color, thickness: float) -> None:
    if lines:
        cv2.polylines(layer, lines, False, (*color, 255), max(1, round(thickness)), cv2.LINE_AA, _FRACTION_BITS)


@cache
def _dashes(period: int, width: int, height: int) -> NDArray[np.uint8]:
    """A pattern through which a line of any direction shows as dashes."""
    rows, cols = np.ogrid[: height + 6 * period, : width + 6 * period]
    return np.asarray(((2 * rows + cols) // (2 * period) + (2 * cols - rows) // (2 * period)) % 3 > 0, np.uint8)


def _draw_marks(
    layer: Layer, content: Content, look: Look, frame: shapely.Polygon, origin: NDArray[np.float64], downsample: float
) -> None:
    clipped = shapely.clip_by_rect([mark.shape for mark in content.marks], *frame.bounds) if content.marks else []
    for mark, shape in zip(content.marks, clipped, strict=True):
        if shape.is_empty or mark.identity.class_name in look.hidden:
            continue
        color = SELECTED_COLOR if mark.identity.id in look.selected_ids else content.color_of(mark.identity)
        parts = [
            (shapely.get_coordinates(part) / downsample - origin) * (1 << _FRACTION_BITS)
            for part in shapely.get_parts(shape)
        ]
        lines = [np.vstack([part, part[-1]]).astype(np.int32) for part in parts]
        _stroke(layer, lines, color, (2 if shape.length else 8) * look.pixel_ratio)


def drawn_over(pixels: Pixels, content: Content, *, downsample: float) -> Pixels:
    """A picture of a whole slide with its annotations."""
    layer = draw(content, Look(opacity=0.5), 0, 0, pixels.shape[1], pixels.shape[0], downsample=downsample)
    return (
        pixels
        if layer is None
        else (pixels * (1 - layer[..., 3:] / 255) + layer[..., :3]).clip(0, 255).astype(np.uint8)
    )
