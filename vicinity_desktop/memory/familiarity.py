"""Whether a slide looks like anything that a model was trained on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

COLOUR = 3
"""A tile's summary begins with its mean red, green and blue. The averages of the encoder's maps follow."""
_STRANGE = 3.0


def _looks(summaries: NDArray[np.floating]) -> NDArray[np.float32]:
    """With the colour as its darkness and two hues, which do not depend on how much glass a tile has."""
    red, green, blue = -np.log((summaries[:, :COLOUR].astype(np.float32).T + 1) / 256)
    total = red + green + blue + 0.3
    return np.column_stack([total, (green - red) / total, (green - blue) / total, summaries[:, COLOUR:]])


@dataclass(frozen=True, eq=False)
class Familiar:
    """The mean and spread of the training tiles' looks.

    Colour is judged apart, since training makes the encoder nearly blind to it.
    """

    mean: NDArray[np.float32]
    spread: NDArray[np.float32]

    @classmethod
    def of(cls, summaries: NDArray[np.floating]) -> Familiar:
        looks = _looks(summaries)
        spread = looks.std(axis=0)
        spread[COLOUR:] += 0.1 * np.median(spread[COLOUR:])
        return cls(looks.mean(axis=0), spread + np.float32(1e-6))

    def distances(self, summaries: NDArray[np.floating]) -> tuple[float, float]:
        """Of the median tile's colour and texture, in spreads. The training tiles themselves lie at about 1."""
        deviations = (_looks(summaries) - self.mean) / self.spread
        colour = np.abs(np.median(deviations[:, :COLOUR], axis=0)).max()
        return float(colour), float(np.median(np.sqrt((deviations[:, COLOUR:] ** 2).mean(axis=1))))

    def is_strange(self, summaries: NDArray[np.floating]) -> bool:
        return bool(len(summaries)) and max(self.distances(summaries)) > _STRANGE
