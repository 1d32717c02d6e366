"""Where the tissue is: everything but glass, scanner borders and pen marks."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Box, Pixels
from vicinity_desktop.workers import in_parallel

VERSION = 1
"""Raise it whenever the result changes: the slide memory is keyed by it."""

Mask = NDArray[np.bool_]

_OVERVIEW_MPP = 8.0
_OVERVIEW_PIXELS = 8e6
_BAND_ROWS = 64
_BRIDGED_GAP_UM = 72
_THINNEST_INK_UM, _SHORTEST_STROKE_UM = 40, 600
_SHORTEST_WALL_UM, _FAT_CELL_UM = 40, 72
_LARGEST_LUMEN_UM2 = 400**2
_LARGEST_DUST_UM2 = 60**2


@dataclass(frozen=True)
class Tissue:
    mask: Mask
    downsample: float
    """Slide pixels to one of the mask's."""

    def patches(self, grid: PatchGrid) -> Mask:
        """Rows × columns: the patches that touch tissue."""
        sums = cv2.integral(self.mask.view(np.uint8))
        step = grid.patch_px / self.downsample
        (top, bottom), (left, right) = (
            (
                np.floor(np.arange(count) * step).astype(int).clip(0, size - 1),
                np.ceil(np.arange(1, count + 1) * step).astype(int).clip(1, size),
            )
            for count, size in zip(grid.shape, self.mask.shape, strict=True)
        )
        inside = sums[bottom][:, right] - sums[top][:, right] - sums[bottom][:, left] + sums[top][:, left]
        return np.asarray(inside > 0)


def detect_tissue(slide: Slide, monitor: Monitor = UNWATCHED, gaps: list[Box] | None = None) -> Tissue:
    """Damaged parts count as glass, and are added to `gaps`."""
    mpp = slide.require_mpp()
    downsample = max(_OVERVIEW_MPP / mpp, math.sqrt(slide.width_px * slide.height_px / _OVERVIEW_PIXELS))
    width, height = slide.size_at(downsample)
    noted, tops = [] if gaps is None else gaps, range(0, height, _BAND_ROWS)

    def read(top: int) -> Pixels:
        monitor.check()
        return slide.read(0, top, width, min(_BAND_ROWS, height - top), downsample=downsample, gaps=noted)

    monitor.step("Finding the tissue", 0, len(tops))
    bands = [read(0)]  # alone, or every thread would decode an image that is stored in one piece
    for band in in_parallel(read, tops[1:]):
        monitor.step("Finding the tissue", len(bands), len(tops))
        bands.append(band)
    overview = np.concatenate(bands)
    return Tissue(tissue_mask(overview, mpp * downsample), downsample)


def tissue_mask(overview: Pixels, mpp: float) -> Mask:
    """Tissue in an overview of about 8 µm/px. Small enclosed spaces count as tissue, for the model to label."""
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    if (np.median(grey[::4, ::4]) < 40) and (grey > 180).mean() < 0.02:  # a dark field: tissue is what shines
        found, foreign = grey > np.percentile(grey, 10) + 8, np.zeros(grey.shape, bool)
    else:
        roughness = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        foreign = _ink_and_borders(overview, roughness, mpp)
        stained, tinted = _stained(overview, grey, roughness)
        found = _without_thin_ink(overview, stained & ~foreign)
        found |= _fat(found & tinted, found & (grey < 200), mpp)
    mask = _morph(found, cv2.MORPH_CLOSE, _BRIDGED_GAP_UM / mpp)

    labels, stats = _components(~mask)
    left, top, width, height, area = stats.T
    at_edge = (left == 0) | (top == 0) | (left + width == mask.shape[1]) | (top + height == mask.shape[0])
    mask |= ((area * mpp**2 < _LARGEST_LUMEN_UM2) & (~at_edge | (area < 0.05 * mask.size)))[labels]

    # Hairlines are scratches and the edges of cover slips.
    labels, stats = _components(_morph(mask & ~foreign, cv2.MORPH_OPEN, 3))
    kept = stats[:, cv2.CC_STAT_AREA] >= min(_LARGEST_DUST_UM2 / mpp**2, 0.05 * mask.size)
    kept[0] = False
    return np.asarray(kept[labels])


def _stained(overview: Pixels, grey: NDArray[Any], roughness: NDArray[Any]) -> tuple[Mask, Mask]:
    """Pixels that absorb more green than glass does or lie on a thin dark line, and those with any tint of stain."""
    sample = overview[::2, ::2].astype(np.int16)
    glass = sample[(grey[::2, ::2] > 170) & (roughness[::2, ::2] < 6) & (np.ptp(sample, axis=2) < 24)]
    # Fully white pixels may be unscanned, and then say nothing of the glass's own tint.
    scanned = glass[glass.min(axis=1) < 255]
    glass = scanned if len(scanned) > 0.05 * len(glass) else glass
    tint = np.median(glass, axis=0) if len(glass) > 0.01 * sample[..., 0].size else np.full(3, 245.0)
    red, green, blue = (
        cv2.LUT(channel, np.clip(np.arange(256) * 255 / white, 0, 255).astype(np.uint8)).astype(np.int16)
        for channel, white in zip(cv2.split(overview), tint, strict=True)
    )
    hue = np.maximum(red, blue) - green
    lines = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8))
    return (hue > 8) | ((lines > 4) & (hue > 0)) | ((green < 215) & (lines > 10)), hue > 0


def _without_thin_ink(overview: Pixels, found: Mask) -> Mask:
    """Drops the marks that are green all over, however thin."""
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(overview))
    labels, stats = _components(found)
    greens = np.bincount(labels[found & (green - red > 8) & (green >= blue)], minlength=len(stats))
    return np.asarray(found & (greens < 0.8 * stats[:, cv2.CC_STAT_AREA])[labels])


def _fat(tinted: Mask, dark: Mask, mpp: float) -> Mask:
    """Of a fat cell only the wall shows: a thin, tinted line away from solid tissue. Its surroundings count too."""
    solid = _morph(_morph(dark, cv2.MORPH_OPEN, 3), cv2.MORPH_DILATE, 7)
    labels, stats = _components(tinted & ~solid, connectivity=8)
    is_wall = _lengths(stats) * mpp >= _SHORTEST_WALL_UM
    is_wall[0] = False
    return _morph(is_wall[labels], cv2.MORPH_DILATE, _FAT_CELL_UM / mpp)


def _ink_and_borders(overview: Pixels, roughness: NDArray[Any], mpp: float) -> Mask:
    """Broad, smooth areas in colours that H&E does not give. Stained tissue of such a colour is rough."""
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(overview))
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    black_or_grey = (brightest < 45) | ((brightest < 170) & (brightest - darkest < 16))
    green_or_blue = (green - red > 18) | ((blue - red > 70) & (green - red > -12))
    marker_red = _strokes_on_glass((red - green > 110) & (red - blue > 95), darkest > 200, mpp)
    broad = _morph(black_or_grey | green_or_blue | marker_red, cv2.MORPH_OPEN, _THINNEST_INK_UM / mpp)
    if not broad.any():
        return broad
    labels, stats = _components(broad)
    core = _morph(broad, cv2.MORPH_ERODE, 5)
    smooth = np.bincount(labels[core & (roughness < 22)], minlength=len(stats))
    foreign = smooth > 0.5 * np.bincount(labels[core], minlength=len(stats))
    return _morph(foreign[labels], cv2.MORPH_DILATE, _THINNEST_INK_UM / mpp)  # with the pale fringe of a stroke


def _strokes_on_glass(marks: Mask, glass: Mask, mpp: float) -> Mask:
    """The long marks that have mostly glass around them. Blood is as red as a pen, but lies in tissue."""
    labels, stats = _components(_morph(marks, cv2.MORPH_DILATE, 9))
    rims = (labels > 0) & ~_morph(marks, cv2.MORPH_DILATE, 5)
    clear, around = (np.bincount(labels[part], minlength=len(stats)) for part in (rims & glass, rims))
    return np.asarray(marks & ((clear > 0.5 * around) & (_lengths(stats) * mpp > _SHORTEST_STROKE_UM))[labels])


def _morph(mask: Mask, operation: int, diameter: float) -> Mask:
    side = max(3, round(diameter) | 1)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), operation, disc) > 0)


def _components(mask: Mask, connectivity: int = 4) -> tuple[NDArray[Any], NDArray[Any]]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)
    return labels, stats


def _lengths(stats: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1))
