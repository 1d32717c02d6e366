"""What one slide has to teach: features under a person's regions, and at random points elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.learning.labels import UNLABELLED, Outlines, Truth
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.memory.teaching import FINE_STRIDE
from vicinity_desktop.slides.grid import Cell, PatchGrid
from vicinity_desktop.slides.tissue import Tissue

_PATCHES_A_REGION, _PATCHES_A_CLASS, _EXAMPLES_A_PATCH = 12, 48, 48
_POOL_PATCHES, _POOL = 96, 4096
_FINER = 4


@dataclass(frozen=True, eq=False)
class Lesson:
    classes: tuple[TissueClass, ...]
    examples: NDArray[np.float16]
    """N × inputs."""
    labels: NDArray[np.uint8]
    """N indices into `classes`."""
    pool: NDArray[np.float16]
    """M × inputs, of tissue that nobody labelled."""
    strange: bool = False
    """The slide was unlike the network's training data."""


def patches_under(outlines: Outlines, grid: PatchGrid) -> dict[str, list[Cell]]:
    """For each class, patches that its regions touch. Small regions come first: strokes say more than sheets."""
    rng, found = np.random.default_rng(0), dict[str, dict[Cell, None]]()
    for polygon, name in sorted(outlines.polygons, key=lambda pair: pair[0].area):
        if name is None or len(found.setdefault(name, {})) >= _PATCHES_A_CLASS:
            continue
        (left, top), (right, bottom) = grid.cell_at(*polygon.bounds[:2]), grid.cell_at(*polygon.bounds[2:])
        cols, rows = np.clip([left, right + 1], 0, grid.shape[1]), np.clip([top, bottom + 1], 0, grid.shape[0])
        cells = np.mgrid[slice(*cols), slice(*rows)]
        cells = rng.permutation(cells.reshape(2, -1).T)
        shapely.prepare(polygon)
        touched = cells[shapely.intersects(polygon, shapely.box(*(np.hstack([cells, cells + 1]) * grid.patch_px).T))]
        found[name] |= dict.fromkeys((col, row) for col, row in touched[:_PATCHES_A_REGION].tolist())
    return {name: list(cells) for name, cells in found.items()}


def take_lesson(
    memory: SlideMemory, grid: PatchGrid, outlines: Outlines, classes: Sequence[TissueClass], *, strange: bool = False
) -> Lesson | None:
    """From the patches that the memory has. None if no region lies on one."""
    rng, decoded, tissue = np.random.default_rng(0), memory.decoded_cells(), memory.tissue()
    names, side = outlines.names, grid.patch_size // FINE_STRIDE
    truth = outlines.load(names, (0, 0))

    def samples(cell: Cell, where: NDArray[np.intp], most: int) -> NDArray[np.float32]:
        stored = memory.for_teaching(cell)
        assert stored, "the cell is decoded"
        return stored[1].samples(stored[0], rng.permutation(where)[:most])

    examples = {
        name: [
            samples(cell, where, _EXAMPLES_A_PATCH)
            for cell in cells
            if cell in decoded and len(where := _points_with(truth, grid, cell, names.index(name)))
        ]
        for name, cells in sorted(patches_under(outlines, grid).items())
    }
    taught = {name: np.concatenate(parts) for name, parts in examples.items() if parts}
    if not taught or tissue is None:
        return None
    cells = [(col, row) for col, row in rng.permutation(sorted(decoded))[:_POOL_PATCHES].tolist()]
    pool = [samples(cell, _points_on(tissue, grid, cell, side), _POOL // len(cells)) for cell in cells]
    known = {each.name: each for each in classes}
    return Lesson(
        tuple(known.get(name) or TissueClass.named(name) for name in taught),
        np.concatenate(list(taught.values()), dtype=np.float16),
        np.repeat(np.arange(len(taught), dtype=np.uint8), [len(each) for each in taught.values()]),
        np.concatenate(pool, dtype=np.float16),
        strange,
    )


def _points_with(truth: Truth, grid: PatchGrid, cell: Cell, label: int) -> NDArray[np.intp]:
    """Those that the label covers by half, or for a thin stroke those that it covers most."""
    side = grid.patch_size // FINE_STRIDE
    size = side * _FINER
    labels = truth.read(cell[0] * size, cell[1] * size, size, size, downsample=grid.patch_px / size)
    labels[round(grid.height / FINE_STRIDE * _FINER) - cell[1] * size :] = UNLABELLED
    labels[:, round(grid.width / FINE_STRIDE * _FINER) - cell[0] * size :] = UNLABELLED
    covered = cv2.resize((labels == label).astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    return np.flatnonzero(covered >= max(0.01, min(0.5, 0.7 * covered.max())))


def _points_on(tissue: Tissue, grid: PatchGrid, cell: Cell, side: int) -> NDArray[np.intp]:
    rows, cols = (((index * side + np.arange(side) + 0.5) * FINE_STRIDE) for index in cell[::-1])
    step = grid.downsample / tissue.downsample
    inside = tissue.mask.take((rows * step).astype(int), 0, mode="clip").take((cols * step).astype(int), 1, mode="clip")
    return np.flatnonzero(inside & (rows < grid.height)[:, None] & (cols < grid.width))
