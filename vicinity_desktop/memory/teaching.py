"""What the memory keeps of each patch for teaching, and the small head that teaching fits to it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Scores = NDArray[np.uint8]
"""Classes × side × side, for one patch: minus the logarithm of each probability, in steps of `SCORE_STEP`."""
SCORE_STEP = 1 / 32

FINE_STRIDE, COARSE_STRIDE = 8, 16
FINE_PARTS = (6, 10, 24, 32)
"""Channels for the colour and its deviation, and for each of the encoder's first three maps."""
COARSE_PARTS = (48, 48)
"""Channels for the encoder's fourth map, and for the deepest once the context is fused into it."""
FINE, COARSE = sum(FINE_PARTS), sum(COARSE_PARTS)

_CHANCES = np.exp(np.arange(256, dtype=np.float32) * -SCORE_STEP)
_LEAST_CHANCE = 0.004


def chances_of(scores: Scores) -> Floats:
    return np.asarray(cv2.LUT(scores.reshape(len(scores), -1), _CHANCES), np.float32).reshape(scores.shape)


def _resized(maps: Floats, side: int) -> Floats:
    """Channels × side × side."""
    if maps.shape[-1] == side:
        return maps
    how = cv2.INTER_AREA if side < maps.shape[-1] else cv2.INTER_LINEAR
    return np.stack([cv2.resize(each, (side, side), interpolation=how) for each in maps], dtype=np.float32)


@dataclass(frozen=True)
class PatchFeatures:
    """A view of the stored bytes: the lowest value and the step of each channel, then both maps in 8 bits."""

    stored: bytes

    @cached_property
    def _parts(self) -> tuple[Floats, Floats, NDArray[np.uint8], NDArray[np.uint8]]:
        lows, steps = np.frombuffer(self.stored, np.float32, 2 * (FINE + COARSE)).reshape(2, -1)
        values = np.frombuffer(self.stored, np.uint8, offset=8 * (FINE + COARSE))
        side = round((len(values) / (4 * FINE + COARSE)) ** 0.5)
        fine, coarse = np.split(values, [4 * side * side * FINE])
        return lows, steps, fine.reshape(2 * side, 2 * side, FINE), coarse.reshape(side, side, COARSE)

    def samples(self, scores: Scores, where: NDArray[np.intp]) -> Floats:
        """N × inputs, at some of the fine map's points, counted row by row: both maps, then the network's chances."""
        lows, steps, fine, coarse = self._parts
        side = len(fine)
        maps = [each.reshape(side * side, -1)[where] for each in (fine, cv2.resize(coarse, (side, side)))]
        chances = _resized(chances_of(scores), side).reshape(len(scores), -1)[:, where].T
        return np.hstack([np.hstack(maps) * steps + lows, chances], dtype=np.float32)

    def weighed(self, weights: Floats) -> Floats:
        """Outputs × side × side: both maps times `weights`, which is outputs × channels."""
        lows, steps, fine, coarse = self._parts
        scaled = weights * steps
        of_fine, of_coarse = (
            (part @ maps.reshape(-1, part.shape[1]).astype(np.float32).T).reshape(-1, *maps.shape[:2])
            for part, maps in ((scaled[:, :FINE], fine), (scaled[:, FINE:], coarse))
        )
        return np.asarray(of_fine + _resized(of_coarse, len(fine)) + (weights @ lows)[:, None, None], np.float32)


@dataclass(frozen=True, eq=False)
class TaughtHead:
    """Shares out anew the chance that the network gave to the classes that were corrected, and leaves the rest."""

    weights: Floats
    """Contenders × (inputs + 1): a linear estimate of each contender's share, with its bias last."""
    contenders: NDArray[np.int64]
    """Which of the taught model's classes they are."""
    kept: Floats
    """The taught model's classes × the network's: 1 where a class was not corrected, and keeps its chance."""

    def scores(self, scores: Scores, features: PatchFeatures) -> Scores:
        shares = features.weighed(self.weights[:, : FINE + COARSE])
        side = max(scores.shape[-1], shares.shape[-1])
        chances = _resized(chances_of(scores), side).reshape(len(scores), -1)
        shares = _resized(shares, side).reshape(len(shares), -1)
        shares += self.weights[:, FINE + COARSE : -1] @ chances + self.weights[:, -1:]
        np.maximum(shares, _LEAST_CHANCE, out=shares)
        shares *= (1 - self.kept.sum(axis=0)) @ chances / shares.sum(axis=0)
        result = self.kept @ chances
        result[self.contenders] += shares
        steps = cv2.convertScaleAbs(cv2.log(np.maximum(result, 1e-6)), alpha=1 / SCORE_STEP)
        return np.asarray(steps, np.uint8).reshape(-1, side, side)
