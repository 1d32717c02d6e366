"""A slide as a bag of tile features, from its memory where they are there already."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.errors import SlideError
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.memory.familiarity import COLOUR
from vicinity_desktop.memory.slide_memory import rebuilding
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.workers import in_parallel

if TYPE_CHECKING:
    from vicinity_desktop.inference.runner import Runner


@dataclass(frozen=True, eq=False)
class Bag:
    features: NDArray[np.float16]
    """Tiles × features: the average of each of the encoder's maps."""
    cells: NDArray[np.intp]
    """Tiles × 2: column and row."""


@rebuilding
def bag_of(segmenter: Segmenter, slide: Slide, monitor: Monitor = UNWATCHED) -> Bag:
    """Only the encoder runs, and only for tiles that the memory lacks."""
    with segmenter.open_memory(slide) as memory:
        layout = segmenter.layout(slide, memory, monitor)
        if not layout.blocks:
            raise SlideError(f"{slide.path}: no tissue was found on it. Check the slide and its resolution.")

        def encode_missing(runner: Runner) -> None:
            read, known = segmenter.reader(slide, layout, memory), memory.encoded_cells()
            missing = [cells for cells in layout.blocks.values() if not known.issuperset(cells)]

            def encode(cells: list[Cell]) -> None:
                monitor.check()
                with runner.working():
                    encoded = runner.encode(read(cells))
                memory.put_embeddings(cells, encoded.embeddings, encoded.summaries)

            for done, _ in enumerate(in_parallel(encode, missing)):
                monitor.step("Encoding", done, len(missing))

        cells, features = memory.summaries()
        if len(cells) < layout.patches.sum():
            segmenter.network.run(encode_missing, monitor)
            cells, features = memory.summaries()
        segmenter.report(slide, memory, monitor)
    return Bag(features[:, COLOUR:], cells)
