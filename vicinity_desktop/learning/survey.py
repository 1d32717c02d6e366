"""How much of each class a training set holds, and where."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.annotations.classes import folded
from vicinity_desktop.learning.datasets import LabelledSlide, label_names
from vicinity_desktop.learning.patches import label_census
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import PatchGrid
from vicinity_desktop.slides.slide import Slide

_FEWEST_PATCHES = 1.0


@dataclass(frozen=True)
class Census:
    """The labelled patches of one slide."""

    slide: LabelledSlide
    grid: PatchGrid
    cells: NDArray[np.intp]
    """N × 2: column and row."""
    shares: NDArray[np.float32]
    """N × labels."""


@dataclass(frozen=True)
class ClassCount:
    name: str
    mm2: float
    slides: int
    concern: str
    """Why it is too scarce, if it is."""


@dataclass(frozen=True)
class Survey:
    labels: list[str]
    censuses: list[Census]
    patch_mm2: float

    @property
    def spellings(self) -> dict[str, list[str]]:
        """The labels that count as each class, under the first of them."""
        alike = defaultdict(list)
        for name in self.labels:
            alike[folded(name)].append(name)
        return {names[0]: names for names in alike.values()}

    @property
    def classes(self) -> list[ClassCount]:
        counts, groups = [], len({census.slide.group for census in self.censuses})
        for name, spellings in self.spellings.items():
            columns = [self.labels.index(each) for each in spellings]
            found = {c.slide: area for c in self.censuses if (area := float(c.shares[:, columns].sum()))}
            patches, concern = sum(found.values()), ""
            if patches < _FEWEST_PATCHES:
                concern = "too little to learn"
            elif groups > 1 and len({slide.group for slide in found}) == 1:
                concern = "on one slide or patient only, so it cannot be validated on another"
            counts.append(ClassCount(name, patches * self.patch_mm2, len(found), concern))
        return counts

    def notes(self) -> list[str]:
        return [
            f"{' and '.join(map(repr, names))} differ only in case or spacing, and count as one class."
            for names in self.spellings.values()
            if len(names) > 1
        ]


def take_survey(
    slides: Sequence[LabelledSlide], *, mpp: float, patch_size: int, monitor: Monitor = UNWATCHED
) -> Survey:
    """On the grid of a model that works at `mpp`."""
    names, censuses = label_names(slides), []
    for number, labelled in enumerate(slides):
        monitor.step("Measuring the labels", number, len(slides))
        with Slide(labelled.path, mpp=labelled.mpp) as slide:
            grid = PatchGrid.over(slide, mpp=mpp, patch_size=patch_size)
            shares = label_census(labelled.labels.load(names, (slide.width_px, slide.height_px)), grid, len(names))
        kept = np.asarray(shares.any(axis=-1))
        censuses.append(Census(labelled, grid, np.argwhere(kept)[:, ::-1], shares[kept]))
    return Survey(names, censuses, (patch_size * mpp / 1000) ** 2)
