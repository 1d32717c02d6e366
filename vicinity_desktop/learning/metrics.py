"""Dice from confusion matrices, where a label may allow more than one class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Evaluation:
    labels: list[str]
    classes: list[str]
    allowed: NDArray[np.bool_]
    """Labels × classes."""
    confusion: NDArray[np.int64]
    """Slides × labels × (classes + 1), in pixels at the model's resolution. The last column is "no outline"."""
    distinct: NDArray[np.bool_] | None = None
    """Labels that are none of the classes. Without this, a label that allows no class is left out."""

    def _dice(self, confusion: NDArray[np.int64]) -> NDArray[np.float64]:
        """Per class; NaN where it is neither labelled nor wrongly predicted.

        A pixel labelled "Not X" counts against X, and for or against no other class.
        """
        definite = self.allowed & (self.allowed.sum(axis=1, keepdims=True) == 1)
        excluded = ~self.allowed & self.allowed.any(axis=1, keepdims=True)
        if self.distinct is not None:
            excluded |= ~self.allowed & self.distinct[:, None]
        hits, false = ((confusion[..., :-1] * cells).sum(axis=-2) for cells in (definite, excluded))
        labelled = confusion.sum(axis=-1) @ definite
        with np.errstate(invalid="ignore"):
            return np.asarray(2 * hits / (labelled + hits + false))

    def _by_labelled_class(self, values: Any) -> dict[str, float]:
        definite = self.allowed & (self.allowed.sum(axis=1, keepdims=True) == 1)
        labelled = self.confusion.sum(axis=(0, 2)) @ definite > 0
        return {name: float(value) for name, value, kept in zip(self.classes, values, labelled, strict=True) if kept}

    @property
    def pooled_dice(self) -> dict[str, float]:
        """Over all pixels at once, for the classes that the data has."""
        return self._by_labelled_class(self._dice(self.confusion.sum(axis=0)))

    @property
    def per_slide_dice(self) -> dict[str, float]:
        """The paper's way: for each slide, then averaged over the slides where it is defined."""
        return self._by_labelled_class(np.ma.masked_invalid(self._dice(self.confusion)).mean(axis=0).filled(np.nan))

    @property
    def mean_dice(self) -> float:
        return float(np.mean(list(self.pooled_dice.values())))

    def one_against_rest(self, name: str) -> tuple[float, float]:
        """Pooled Dice of one class, and of all the others taken as one."""
        index, total = self.classes.index(name), self.confusion.sum(axis=0)
        is_it = self.allowed[:, index] & (self.allowed.sum(axis=1) == 1)
        is_not = ~self.allowed[:, index] & self.allowed.any(axis=1)
        hits, false = total[is_it, index].sum(), total[is_not, index].sum()
        misses, rest = total[is_it].sum() - hits, total[is_not].sum() - false
        return float(2 * hits / (2 * hits + false + misses)), float(2 * rest / (2 * rest + false + misses))

    def summary(self) -> dict[str, Any]:
        """Plain values for JSON. It names no slide."""
        return {
            "slides": len(self.confusion),
            "mean_dice": round(self.mean_dice, 4),
            "dice": {name: round(value, 4) for name, value in self.pooled_dice.items()},
            "mean_dice_per_slide": round(float(np.mean(list(self.per_slide_dice.values()))), 4),
            "dice_per_slide": {name: round(value, 4) for name, value in self.per_slide_dice.items()},
            "confusion": {
                "labels": self.labels,
                "predicted": [*self.classes, "(no outline)"],
                "pixels": self.confusion.sum(axis=0).tolist(),
            },
        }
