"""Whether a slide looks like anything that a model was trained on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_STRANGE = 2.0


@dataclass(frozen=True, eq=False)
class Familiar:
    """The mean and spread of the training tiles' summaries."""

    mean: NDArray[np.float32]
    spread: NDArray[np.float32]

    @classmethod
    def of(cls, summaries: NDArray[np.floating]) -> "Familiar":
        spread = summaries.std(axis=0, dtype=np.float32)
        return cls(summaries.mean(axis=0, dtype=np.float32), spread + np.float32(0.1 * np.median(spread) + 1e-6))

    def distance(self, summaries: NDArray[np.floating]) -> float:
        """Of the median tile, in spreads. The training tiles themselves lie at about 1."""
        return float(np.median(np.sqrt((((summaries - self.mean) / self.spread) ** 2).mean(axis=1))))

    def is_strange(self, summaries: NDArray[np.floating]) -> bool:
        return bool(len(summaries)) and self.distance(summaries) > _STRANGE
