"""How much more often classes change on patch borders than on other rows and columns. 1 means no grid shows.

python -m benchmarks.seams SLIDE... [--mpp X] [--model M]
"""

import argparse
from pathlib import Path

import numpy as np

from vicinity_desktop.annotations.proposals import join_tiles
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.labels import Outlines
from vicinity_desktop.networks.card import STARTER, ModelFile
from vicinity_desktop.slides.slide import Slide


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--mpp", type=float)
    parser.add_argument("--model", default=STARTER)
    options = parser.parse_args()
    segmenter = Segmenter(ModelFile.open(options.model))
    size = segmenter.model.card.design.patch_size
    changes, chances = np.zeros(size), np.zeros(size)
    for path in options.slides:
        with Slide(path, mpp=options.mpp) as slide:
            grid, tiles = segmenter.grid(slide), segmenter.segment(slide)
            polygons = {name: list(join_tiles(tiles, name)) for name in segmenter.model.card.class_names}
            outlines = Outlines([(polygon, name) for name, parts in polygons.items() for polygon in parts])
            truth = outlines.load(list(polygons), (slide.width_px, slide.height_px))
        labels = truth.read(0, 0, grid.width, grid.height, downsample=grid.downsample)
        for lines in (labels, labels.T):
            tissue = (lines[1:] < len(polygons)) & (lines[:-1] < len(polygons))
            phases = np.arange(1, len(lines)) % size
            changes += np.bincount(phases, ((lines[1:] != lines[:-1]) & tissue).sum(axis=1), size)
            chances += np.bincount(phases, tissue.sum(axis=1), size)
    distances = np.minimum(np.arange(size), size - np.arange(size))
    for reach in (0, 2, 8):
        near, far = (changes[which].sum() / chances[which].sum() for which in (distances <= reach, distances > reach))
        print(f"Within {reach} px of a border: {near / far:.2f}, from {changes[distances <= reach].sum():.0f} changes")


if __name__ == "__main__":
    main()
