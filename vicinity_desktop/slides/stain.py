"""Macenko's stain normalisation (Macenko et al. 2009), estimated once for a whole slide."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.source import Pixels

Density = tuple[float, float, float]

_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_FAINTEST = 0.15
_SAMPLED_PATCHES = 24
_PIXELS_TO_TRUST = 2000
_NARROWEST_ANGLE = np.radians(8)
_LARGEST_GAIN = 2.5


@dataclass(frozen=True)
class Stain:
    """The optical density in red, green and blue of each stain where it is strong."""

    haematoxylin: Density = (1.11, 1.42, 0.80)
    eosin: Density = (0.22, 0.83, 0.58)

    @property
    def rows(self) -> NDArray[np.float64]:
        return np.array([self.haematoxylin, self.eosin])


def estimate_stain(pixels: Pixels, usual: Stain) -> NDArray[np.float64]:
    """2 × 3, as `Stain.rows`. It stays near `usual` where there is little tissue, or only one hue."""
    densities = _DENSITY[pixels.reshape(-1, 3)].astype(np.float64)
    stained = densities[(densities > _FAINTEST).all(axis=1) & (densities < 4).all(axis=1)]
    if len(stained) < 16:
        return usual.rows
    plane = np.linalg.eigh(stained.T @ stained)[1][:, :0:-1].T
    plane[0] *= np.sign(plane[0].sum())
    along, across = plane @ stained.T
    extremes = np.percentile(np.arctan2(across, along), [1, 99])
    if np.ptp(extremes) < _NARROWEST_ANGLE:
        return usual.rows
    hues = np.column_stack([np.cos(extremes), np.sin(extremes)]) @ plane
    hues = hues[np.argsort(-hues[:, 0])]  # haematoxylin absorbs more red
    usual_strengths = np.linalg.norm(usual.rows, axis=1)
    strengths = np.percentile(stained @ np.linalg.pinv(hues), 99, axis=0)
    strengths = strengths.clip(usual_strengths / _LARGEST_GAIN, usual_strengths * _LARGEST_GAIN)
    trust = len(stained) / (len(stained) + _PIXELS_TO_TRUST)
    return np.asarray(trust * hues * strengths[:, None] + (1 - trust) * usual.rows)


def _with_remainder(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    remainder = np.cross(*rows)
    return np.vstack([rows, remainder / np.linalg.norm(remainder)])


def _mixed(mixing: NDArray[np.floating], pixels: Pixels) -> Pixels:
    density = cv2.transform(cv2.LUT(np.ascontiguousarray(pixels).reshape(-1, pixels.shape[-2], 3), _DENSITY), mixing.T)
    return np.asarray(np.clip(256 * cv2.exp(-density) - 0.5, 0, 255), np.uint8).reshape(pixels.shape)


def normaliser(
    read: Callable[[list[Cell]], Pixels], tissue: NDArray[np.bool_], target: Stain
) -> Callable[[Pixels], Pixels]:
    """What gives any pixels of a slide the target's stain. `tissue` marks its patches, of which a few are read.

    An estimate for each patch would make pale tissue as dark as any other, and would show at patch borders.
    """
    cells = np.argwhere(tissue)[:, ::-1]
    chosen = cells[np.unique(np.linspace(0, len(cells) - 1, _SAMPLED_PATCHES).astype(int))] if len(cells) else cells
    samples = [read([(col, row)])[0, ::3, ::3] for col, row in chosen.tolist()]
    found = estimate_stain(np.array(samples, np.uint8), target)
    return partial(_mixed, np.linalg.solve(_with_remainder(found), _with_remainder(target.rows)))
