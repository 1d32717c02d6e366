"""Training samples: class-balanced views of real slides, and of composite slides made of them."""

from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.learning import augment
from vicinity_desktop.learning.labels import UNLABELLED, LabelMap
from vicinity_desktop.learning.patches import Layers, PatchIndex
from vicinity_desktop.slides.source import Pixels

Slots = NDArray[np.int32]
"""Side × side patch numbers, with -1 where there is no neighbour."""

_DEFOCUSED_SHARE = 0.08
_SCALE_SPREAD = 0.18
_FILLED_SHARE, _FILLS = 0.65, 4


@dataclass(frozen=True)
class Sample:
    pixels: Pixels
    labels: LabelMap
    neighbours: Slots
    stands_for: int
    """The patch whose entry in the memory this view may refresh, or -1."""


class _Landscape:
    """Random smooth heights over a neighbourhood, one field for each region. The highest field owns a point."""

    def __init__(self, regions: int, rng: np.random.Generator, *, view_extent: float) -> None:
        wavelengths = np.geomspace(0.15, 14, 24)  # in patches
        angles = rng.uniform(0, 2 * np.pi, (regions, 24))
        self._waves = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * (2 * np.pi / wavelengths)[:, None]
        self._phases = rng.uniform(0, 2 * np.pi, (regions, 24, 1))
        self._heights = wavelengths ** rng.uniform(0.5, 1.3) * rng.uniform(0.3, 1, (regions, 24))
        # All fields are level at one point of the view, so that borders run through it.
        self._level = self._at(rng.uniform(-0.35, 0.35, (2, 1)) * view_extent)

    def _at(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.einsum("rw,rwp->rp", self._heights, np.sin(self._waves @ points + self._phases)))

    def owners(self, *, extent: float, samples: int, side: int) -> NDArray[np.intp]:
        """Side × side region numbers over a central square `extent` patches wide."""
        axis = ((np.arange(samples) + 0.5) / samples - 0.5) * extent
        heights = self._at(np.stack(np.meshgrid(axis, axis)).reshape(2, -1)) - self._level
        fields = heights.T.reshape(samples, samples, -1).astype(np.float32)
        return np.asarray(cv2.resize(fields, (side, side)).argmax(axis=-1))


class Sampler:
    def __init__(
        self, index: PatchIndex, shares: NDArray[np.float32], allowed: NDArray[np.bool_], *, composite_share: float
    ) -> None:
        """`shares` is patches × labels, with zeros for what may not be learnt from. `allowed` is labels × classes."""
        self._index, self._composite_share = index, composite_share
        slides = [index.slides[patch.slide] for patch in index.patches]
        _, self._groups = np.unique([f"{slide.collection}/{slide.group}" for slide in slides], return_inverse=True)
        _, collections = np.unique([slide.collection for slide in slides], return_inverse=True)
        self._patches, self._labels = np.nonzero(shares)
        _, classes = np.unique(allowed, axis=0, return_inverse=True)
        self._chances = _balanced(
            shares[self._patches, self._labels],
            classes[self._labels],
            collections[self._patches],
            self._groups[self._patches],
        )
        self._cumulative = self._chances.cumsum()
        self._choices_in_group = defaultdict(list)
        for choice, patch in enumerate(self._patches):
            self._choices_in_group[self._groups[patch]].append(choice)
        self._densities: dict[int, NDArray[np.float64]] = {}

    def samples(self, count: int, size: int, rng: np.random.Generator) -> list[Sample]:
        """Views `size` px wide, which is at most a patch."""
        self._rng = rng
        return [self._sample(size) for _ in range(count)]

    def _sample(self, size: int) -> Sample:
        rng = self._rng
        choice = self._choose()
        composite = rng.random() < self._composite_share
        layers, neighbours = self._composite(choice, size) if composite else self._real(choice, size)
        pixels = augment.restain(_pixels(layers), rng)
        neighbours = self._thin_out(neighbours)
        defocused = (neighbours >= 0).sum() > 8 and rng.random() < _DEFOCUSED_SHARE
        stands_for = -1 if composite or defocused else int(self._patches[choice])
        return Sample(augment.defocus(pixels, rng) if defocused else pixels, layers[..., 3], neighbours, stands_for)

    def _choose(self) -> int:
        return int(np.searchsorted(self._cumulative, self._rng.random() * self._cumulative[-1]))

    def _choose_in_group(self, choice: int) -> int:
        options = np.array(self._choices_in_group[self._groups[self._patches[choice]]])
        # Even out the labels that the group has, so that rare borders are seen too.
        labels, chances = self._labels[options], self._chances[options]
        chances = chances / np.bincount(labels, chances)[labels] ** 0.7
        return int(self._rng.choice(options, p=chances / chances.sum()))

    def _density(self, choice: int) -> NDArray[np.float64]:
        """How the group of this choice is stained."""
        group = self._groups[self._patches[choice]]
        if group not in self._densities:
            options = self._choices_in_group[group]
            tiles = [
                self._index.tile(self._index.patches[self._patches[each]])
                for each in options[:: len(options) // 12 + 1]
            ]
            self._densities[group] = augment.stain_density(np.vstack([t[::4, ::4, :3].reshape(-1, 3) for t in tiles]))
        return self._densities[group]

    def _view(self, choice: int, size: int, density: NDArray[np.float64], *, angle: float) -> Layers:
        """A view near a pixel of the chosen label, turned, scaled, and stained toward `density`."""
        rng = self._rng
        patch = self._index.patches[self._patches[choice]]
        centre = self._index.point_with(patch, int(self._labels[choice]), rng) + rng.integers(-size // 4, size // 4, 2)
        scale = float(np.exp(np.clip(rng.normal(0, _SCALE_SPREAD), -0.45, 0.45)))
        side = int(size / scale * (abs(np.cos(angle)) + abs(np.sin(angle)))) + 6
        window = self._index.window(patch.slide, int(centre[0]) - side // 2, int(centre[1]) - side // 2, side)
        turn = np.asarray(cv2.getRotationMatrix2D((side / 2, side / 2), np.degrees(angle), scale), np.float64)
        turn[:, 2] += (size - side) / 2
        view = np.asarray(cv2.warpAffine(window, turn, (size, size), flags=cv2.INTER_CUBIC), np.uint8)
        view = augment.scale_density(view, np.append(density / self._density(choice), 1))
        view[..., 3] = cv2.warpAffine(cv2.extractChannel(window, 3), turn, (size, size), flags=cv2.INTER_NEAREST)
        return view

    def _filled_view(self, choice: int, size: int, density: NDArray[np.float64], *, angle: float) -> Layers:
        """Often with more of the same tissue in its blank gaps, since stitched tiles never show it unbroken."""
        layers = self._view(choice, size, density, angle=angle)
        for _ in range(_FILLS if self._rng.random() < _FILLED_SHARE else 0):
            blank = (layers[..., 3] == UNLABELLED) & (layers[..., 1] > 250)
            if blank.mean() < 0.08:
                break
            other = self._view(self._alike(choice, 1)[0], size, density, angle=self._rng.uniform(0, 2 * np.pi))
            with_fringe = cv2.dilate(blank.view(np.uint8), np.ones((7, 7), np.uint8)) > 0
            layers = self._overlaid(layers, other, with_fringe & ~_gaps(other))
        return layers

    def _alike(self, choice: int, count: int) -> NDArray[np.intp]:
        """Choices of the same label in the same group."""
        options = np.array(self._choices_in_group[self._groups[self._patches[choice]]])
        options = options[self._labels[options] == self._labels[choice]]
        return self._rng.choice(options, count, p=self._chances[options] / self._chances[options].sum())

    def _overlaid(self, under: Layers, over: Layers, shown: NDArray[np.bool_]) -> Layers:
        opacity = cv2.GaussianBlur(shown.astype(np.float32), (0, 0), self._rng.uniform(0.6, 3))
        layers = np.asarray(cv2.blendLinear(over, under, opacity, 1 - opacity), np.uint8)
        layers[..., 3] = np.where(shown, over[..., 3], under[..., 3])
        return layers

    def _new_density(self, choice: int) -> NDArray[np.float64]:
        """Somewhere between this group's stain and another's, and often paler."""
        share, strength = self._rng.uniform(-0.2, 1.1), self._rng.uniform(0.65, 1.05)
        return np.asarray(strength * self._density(choice) ** (1 - share) * self._density(self._choose()) ** share)

    def _real(self, choice: int, size: int) -> tuple[Layers, Slots]:
        layers = self._filled_view(choice, size, self._new_density(choice), angle=self._rng.uniform(-0.4, 0.4))
        neighbours = self._index.neighbours(self._index.patches[self._patches[choice]])
        # The neighbourhood turns and flips with the patch.
        turns, flip = int(self._rng.integers(4)), int(self._rng.choice([-1, 1]))
        turned = np.ascontiguousarray(np.rot90(layers.view(np.uint32), turns)[::flip]).view(np.uint8)
        return turned, np.rot90(neighbours, turns)[::flip]

    def _composite(self, first: int, size: int) -> tuple[Layers, Slots]:
        """The middle patch of a slide that exists only for this sample: real fields between irregular borders."""
        rng, design = self._rng, self._index.design
        others = [
            self._choose_in_group(first) if rng.random() < 0.5 else self._choose() for _ in range(rng.integers(1, 3))
        ]
        choices = [first, *others]
        density = self._new_density(first)
        views = [self._filled_view(choice, size, density, angle=rng.uniform(0, 2 * np.pi)) for choice in choices]
        landscape = _Landscape(len(choices), rng, view_extent=size / design.patch_size)
        owners = landscape.owners(extent=size / design.patch_size, samples=32, side=size)
        layers = views[0]
        for region, view in enumerate(views[1:], start=1):
            layers = self._overlaid(layers, view, ((owners == region) | _gaps(layers)) & ~_gaps(view))

        slot_owners = landscape.owners(extent=design.side, samples=design.side, side=design.side)
        neighbours = np.empty((design.side, design.side), np.int32)
        for region, choice in enumerate(choices):
            slots = slot_owners == region
            neighbours[slots] = self._patches[self._alike(choice, int(slots.sum()))]
        return layers, neighbours

    def _thin_out(self, neighbours: Slots) -> Slots:
        """Biopsies, edges and small fields have few neighbours or none, and the network must cope with each."""
        rng, radius = self._rng, self._index.design.radius
        if rng.random() < 0.1:
            return np.full_like(neighbours, -1)
        rows, cols = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        reach = rng.integers(1, radius + 2, 4) if rng.random() < 0.5 else np.full(4, radius)
        kept = (rows >= -reach[0]) & (rows <= reach[1]) & (cols >= -reach[2]) & (cols <= reach[3])
        return np.where(kept & (rng.random(kept.shape) > rng.uniform(0, 0.35)), neighbours, -1)


def _pixels(layers: Layers) -> Pixels:
    return np.asarray(cv2.cvtColor(np.ascontiguousarray(layers), cv2.COLOR_RGBA2RGB), np.uint8)


def _gaps(layers: Layers) -> NDArray[np.bool_]:
    """Broad unlabelled areas. Narrow ones, such as lumina, belong to the tissue's look."""
    unlabelled = (layers[..., 3] == UNLABELLED).view(np.uint8)
    broad = cv2.morphologyEx(unlabelled, cv2.MORPH_OPEN, np.ones((25, 25), np.uint8))
    return np.asarray(cv2.dilate(broad, np.ones((13, 13), np.uint8)) & unlabelled > 0)


def _balanced(
    areas: NDArray[np.float32], classes: NDArray[np.intp], collections: NDArray[np.intp], groups: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Chances in which a class, a collection within it and a group within that count by less than their area."""

    def totals(weights: NDArray[np.floating], *keys: NDArray[np.intp]) -> NDArray[np.float64]:
        _, members = np.unique(np.stack(keys), axis=1, return_inverse=True)
        return np.asarray(np.bincount(members, weights)[members], np.float64)

    chances = areas / totals(areas, classes, groups) ** 0.5
    chances *= totals(areas, classes, collections) ** 0.3 / totals(chances, classes, collections)
    return np.asarray(chances * totals(areas, classes) ** 0.45 / totals(chances, classes))
