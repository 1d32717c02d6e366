"""Fits a taught head: ridge regression on the examples, then on what it makes of the unlabelled tissue."""

import itertools

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.memory.teaching import COARSE, COARSE_PARTS, FINE, FINE_PARTS, Floats, TaughtHead

Labels = NDArray[np.intp]

_PENALTY = 0.007
_ROUNDS = 3
_NETWORKS_SAY, _POOLS_SAY = 0.15, 0.7
"""Beside the examples' 1: of the network's own labels in the first round, and of the head's in later ones."""
_PLAINLY_WRONG = 0.3
_CORRECTED_SHARE, _CORRECTED_POINTS = 0.1, 3


def fit_head(
    examples: Floats, labels: Labels, pool: Floats, *, class_of: Labels | None, class_count: int
) -> TaughtHead:
    """`class_of` gives the taught model's class for each of the network's. With None, only drawn classes remain."""
    chances = examples[:, FINE + COARSE :]
    kept = np.zeros((class_count, chances.shape[1]), np.float32)
    contenders, weights = np.unique(labels), np.ones(len(labels), np.float32)
    centre, scaling = _conditioning(np.concatenate([pool, examples[:: 1 + len(examples) // 256]]))
    guesses = None
    if class_of is not None:
        plainly_wrong = (chances * (class_of == labels[:, None])).sum(axis=1) < _PLAINLY_WRONG
        corrected = _corrected(chances.argmax(axis=1), labels, plainly_wrong, class_of)
        kept[class_of[~corrected], np.flatnonzero(~corrected)] = 1
        contenders = np.union1d(contenders, class_of[corrected])
        # What the network has wrong counts for as much as all that was merely confirmed.
        weights = _balanced(2 * labels + plainly_wrong, weights)
        called = class_of[pool[:, FINE + COARSE :].argmax(axis=1)]
        pool = pool[np.isin(called, contenders)]
        guesses = np.searchsorted(contenders, called[np.isin(called, contenders)])
    known, unknown = (
        np.hstack([(each - centre) @ scaling, np.full((len(each), 1), 10)], dtype=np.float32)
        for each in (examples, pool)
    )
    targets = np.eye(len(contenders), dtype=np.float32)
    gram, moments = _normal_equations(
        known, targets[np.searchsorted(contenders, labels)], _balanced(labels, weights) / np.float32(len(contenders))
    )
    gram += _PENALTY * np.eye(len(gram))

    def solve(guesses: Labels | None, sureness: Floats, say: float) -> Floats:
        if guesses is None or not len(guesses):
            return np.linalg.solve(gram, moments).astype(np.float32)
        more = _normal_equations(
            unknown,
            targets[guesses],
            _balanced(guesses, sureness, least=8) * np.float32(say / len(contenders)),
        )
        return np.linalg.solve(gram + more[0], moments + more[1]).astype(np.float32)

    solution = solve(guesses, np.ones(len(pool), np.float32), _NETWORKS_SAY)
    for _ in range(_ROUNDS if len(contenders) > 1 else 0):
        shares = unknown @ solution
        solution = solve(shares.argmax(axis=1), np.ptp(np.sort(shares)[:, -2:], axis=1).clip(max=0.5) * 2, _POOLS_SAY)
    slopes = scaling @ solution[:-1]
    weights = np.vstack([slopes, 10 * solution[-1] - centre @ slopes]).T
    return TaughtHead(np.ascontiguousarray(weights, np.float32), contenders.astype(np.int64), kept)


def _corrected(called: Labels, labels: Labels, plainly_wrong: NDArray[np.bool_], class_of: Labels) -> NDArray[np.bool_]:
    """Which of the network's classes were overruled. A stroke's rim, or that of an accepted proposal, is not enough."""
    wrong = class_of[called] != labels
    corrected = np.bincount(called[wrong & plainly_wrong], minlength=len(class_of)) >= _CORRECTED_POINTS
    for label in np.unique(labels):
        overruled = np.bincount(called[wrong & (labels == label)], minlength=len(class_of))
        corrected |= overruled >= _CORRECTED_SHARE * (labels == label).sum()
    return np.asarray(corrected)


def _balanced(kinds: Labels, weights: Floats, *, least: float = 0) -> Floats:
    """The same weights, with each kind's adding up to 1, or to less if they add up to under `least`."""
    return np.asarray(weights / np.maximum(np.bincount(kinds, weights), least or 1e-9)[kinds], np.float32)


def _normal_equations(
    inputs: Floats, targets: Floats, weights: Floats
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    roots = np.sqrt(weights)[:, None]
    weighted = inputs * roots
    return (weighted.T @ weighted).astype(np.float64), (weighted.T @ (targets * roots)).astype(np.float64)


def _conditioning(samples: Floats) -> tuple[Floats, Floats]:
    """A centre and a matrix that give each depth the same say, and half whiten it."""
    centre, width = samples.mean(axis=0), samples.shape[1]
    covariance, scaling = np.cov(samples, rowvar=False, bias=True), np.zeros((width, width), np.float32)
    edges = [0, *itertools.accumulate((*FINE_PARTS, *COARSE_PARTS)), width]
    for start, stop in itertools.pairwise(edges):
        variances, axes = np.linalg.eigh(covariance[start:stop, start:stop])
        gains = (variances.clip(min=0) + 0.02 * variances.mean() + 1e-9) ** -0.25
        # The network's chances may hardly vary on a slide, and their noise must not be blown up.
        total = (variances * gains**2).sum() + (0.1 if stop == width else 1e-6)
        scaling[start:stop, start:stop] = axes * gains / np.sqrt(total * (len(edges) - 1))
    return centre, scaling
