"""Which labels are learnt from, and which are kept back."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.learning.datasets import LabelledSlide
from vicinity_desktop.learning.labels import Within
from vicinity_desktop.learning.survey import Census

_HELD_OUT_PARTS = 5
_AREAS_A_SLIDE = 25
Part = list[Census]


@dataclass(frozen=True)
class Split:
    seen: Part
    held_out: Part
    by_area: bool = False
    """Both parts then come from the same slides."""


def slides_of(part: Part) -> list[LabelledSlide]:
    return [census.slide for census in part]


def by_group(censuses: Sequence[Census], folds: int, *, seed: int) -> list[Split]:
    """Up to `folds` splits, which hold out about equal numbers of groups."""
    groups = sorted({census.slide.group for census in censuses})
    random.Random(seed).shuffle(groups)
    fold_of = {group: number % folds for number, group in enumerate(groups)}
    return [
        Split(
            [c for c in censuses if fold_of[c.slide.group] != fold],
            [c for c in censuses if fold_of[c.slide.group] == fold],
        )
        for fold in range(min(folds, len(groups)))
    ]


def by_area(censuses: Sequence[Census], folds: int, *, seed: int) -> list[Split]:
    """Squares of patches, dealt out in the order of their rarest label, so that each fold has some of each."""
    rarity = np.sum([census.shares.sum(axis=0) for census in censuses], axis=0)
    squares = []
    for number, census in enumerate(censuses):
        side = max(1, int((len(census.cells) / _AREAS_A_SLIDE) ** 0.5))
        _, square_of = np.unique(census.cells // side, axis=0, return_inverse=True)
        for square in np.unique(square_of):
            inside = square_of == square
            squares.append((rarity[census.shares[inside].any(axis=0)].min(), number, inside))
    random.Random(seed).shuffle(squares)
    fold_of = [np.zeros(len(census.cells), int) for census in censuses]
    for turn, (_, number, inside) in enumerate(sorted(squares, key=lambda square: square[0])):
        fold_of[number][inside] = turn % folds

    def part(fold: int, held: bool) -> Part:
        chosen = ((census, (each == fold) == held) for census, each in zip(censuses, fold_of, strict=True))
        return [_only(census, kept) for census, kept in chosen if kept.any()]

    return [Split(part(fold, False), part(fold, True), by_area=True) for fold in range(min(folds, len(squares)))]


def _only(census: Census, kept: NDArray[np.bool_]) -> Census:
    patches = np.zeros(census.grid.shape, bool)
    patches[tuple(census.cells[kept].T[::-1])] = True
    labels = Within(census.slide.labels, patches, census.grid.patch_px)
    return Census(replace(census.slide, labels=labels), census.grid, census.cells[kept], census.shares[kept])


def hold_out(censuses: Sequence[Census], allowed: NDArray[np.bool_], *, seed: int) -> Split:
    """About a fifth, with as many classes as can be spared: whole groups if possible, else areas, else nothing.

    `allowed` is labels × classes.
    """

    def present(part: Part) -> set[bytes]:
        return {row.tobytes() for census in part for row in allowed[census.shares.any(axis=0)] if row.any()}

    for divide in (by_group, by_area):
        splits = divide(censuses, _HELD_OUT_PARTS, seed=seed)
        if spare := [split for split in splits if set() < present(split.held_out) <= present(split.seen)]:
            return max(spare, key=lambda split: len(present(split.held_out)))
    return Split(list(censuses), [])


def cross_validation(censuses: Sequence[Census], folds: int, *, seed: int) -> list[Split]:
    divide = by_group if len({census.slide.group for census in censuses}) > 1 else by_area
    if len(splits := divide(censuses, folds, seed=seed)) < folds:
        raise TrainingDataError(
            f"{censuses[0].slide.path.parent}: {len(splits)} slides, groups or areas cannot make {folds} folds. "
            "Use fewer folds."
        )
    return splits
