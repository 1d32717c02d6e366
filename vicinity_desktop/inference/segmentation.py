"""One slide from start to finish. Torch is imported only when the slide's memory lacks something."""

import copy
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import shapely

from vicinity_desktop.annotations.proposals import Finals, Tile
from vicinity_desktop.inference.crew import Crew
from vicinity_desktop.inference.loading import LazyNetwork
from vicinity_desktop.inference.outlining import Layout, Outliner
from vicinity_desktop.inference.plan import BLOCK, blocks_of
from vicinity_desktop.memory.slide_memory import SlideMemory, memory_path, rebuilding
from vicinity_desktop.memory.teaching import Scores
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor, ignore
from vicinity_desktop.slides.grid import Cell, PatchGrid
from vicinity_desktop.slides.slide import Slide, describe_gaps
from vicinity_desktop.slides.source import Box, Pixels
from vicinity_desktop.slides.stain import normaliser
from vicinity_desktop.slides.tissue import detect_tissue
from vicinity_desktop.workers import give_back_memory, in_parallel

if TYPE_CHECKING:
    from vicinity_desktop.inference.runner import Runner

DEFAULT_MIN_AREA_UM2 = 500.0
STRANGE = (
    "this slide is unlike any that the model was trained on, so its outlines are only guesses. "
    "Paint a few strokes of each class, and use Teach."
)
_TILES_TO_JUDGE_BY = 64
_CLOSE_VIEW = 9
"""In tiles."""


def _no_view() -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class Request:
    area_px: shapely.Geometry | None = None
    """Outline only this part of the slide."""
    min_area_um2: float = DEFAULT_MIN_AREA_UM2
    view_px: Callable[[], Box | None] = _no_view
    """Asked often, from worker threads. What it returns comes first, and is previewed."""
    on_tile: Callable[[Tile], None] = ignore
    """Called from worker threads with each preview and each final tile. A tile replaces any of the same frame."""
    remember: bool = True
    """Use and fill the slide's memory on disk."""
    use_context: bool = True
    """False zeroes the context, to show what it adds. Such a result is never remembered."""

    def is_watching(self, tile: Tile) -> bool:
        """Whether it is in a view close enough for each tile to matter."""
        view = shapely.box(*box) if (box := self.view_px()) else None
        return view is not None and view.intersects(tile.frame) and view.area < _CLOSE_VIEW * tile.frame.area


WHOLE_SLIDE = Request()


class Segmenter:
    """A model ready for any number of slides. The network is loaded once, when first needed."""

    def __init__(self, model: ModelFile, *, device: str = "auto", float32: bool = False) -> None:
        self.model, self.network = model, LazyNetwork(model, device, float32=float32)
        self._crew = Crew()

    def with_model(self, model: ModelFile) -> Self:
        """For the same network with another head. The two share what is loaded."""
        assert model.network_digest == self.model.network_digest
        other = copy.copy(self)
        other.model = model
        return other

    def memory_path(self, slide: Slide) -> Path:
        return memory_path(slide, self.model.network_digest, float32=self.network.float32)

    def open_memory(self, slide: Slide) -> SlideMemory:
        return SlideMemory(self.memory_path(slide), self.model.head)

    def grid(self, slide: Slide) -> PatchGrid:
        return PatchGrid.over(slide, mpp=self.model.card.mpp, patch_size=self.model.card.design.patch_size)

    def segment(self, slide: Slide, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED) -> list[Tile]:
        """Run, and return the final tiles, row by row."""
        finals = Finals()

        def collect(tile: Tile) -> None:
            finals.add(tile)
            request.on_tile(tile)

        self.run(slide, replace(request, on_tile=collect), monitor)
        return finals.row_by_row()

    @rebuilding
    def run(self, slide: Slide, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED) -> None:
        """The tiles go to `request.on_tile`, and are not kept. A cancelled run resumes where it stopped."""

        def deliver(whole: Tile) -> None:
            request.on_tile(whole if request.area_px is None else whole.within(request.area_px))

        lasting = request.remember and request.use_context
        with self.open_memory(slide) if lasting else SlideMemory(None, self.model.head) as memory:
            layout = self.layout(slide, memory, monitor)
            memory.drop_old_outlines()
            wanted = _blocks_near(request.area_px, layout)
            outliner = Outliner(
                memory,
                self.model,
                layout,
                crew=self._crew,
                wanted=wanted,
                min_area_um2=request.min_area_um2,
                on_tile=deliver,
                is_watched=request.is_watching,
            )
            ready = _view_first(outliner.claim_ready(), request.view_px(), layout)
            for done, _ in enumerate(in_parallel(outliner.finish, ready)):
                monitor.step("Tracing outlines", done, len(ready))
            if outliner.undecoded:
                self.network.run(
                    lambda runner: self._infer(runner, slide, memory, layout, outliner, request, monitor), monitor
                )
            self.report(slide, memory, monitor)

    def patch_without_context(self, slide: Slide, cell: Cell, monitor: Monitor = UNWATCHED) -> Scores:
        """What the network makes of one patch alone."""

        def run(runner: Runner) -> Scores:
            with self.open_memory(slide) as memory, runner.working():
                encoded = runner.encode(self.reader(slide, self.layout(slide, memory, monitor), memory)([cell]))
                alone = np.full((1, runner.design.side**2), -1)
                context, _ = runner.attend(encoded.projections, [encoded.projections], alone)
                scores, features = runner.scores(encoded.features, context)
                return memory.as_taught(scores[0], features[0])

        return self.network.run(run, monitor)

    def prepare(self, slide: Slide, monitor: Monitor = UNWATCHED) -> None:
        """Find the tissue, and load the network if it will be needed, so that a run can begin at once."""
        with self.open_memory(slide) as memory:
            if self.layout(slide, memory, monitor).patches.sum() > len(memory.decoded_cells()):
                self.network.load(monitor)
            self.report(slide, memory, monitor)

    def close(self) -> None:
        """Let go of the network, and end the processes that help to trace."""
        self.network.release()
        self._crew.dismiss()

    def layout(self, slide: Slide, memory: SlideMemory, monitor: Monitor) -> Layout:
        # A mended copy can have the same fingerprint. One readable gap says nothing: it may only border the damage.
        if (gaps := memory.gaps()) and all(_is_readable(slide, gap) for gap in gaps):
            memory.clear()
        grid, tissue = self.grid(slide), memory.tissue()
        if tissue is None:
            # Reading the overview needs no interpreter lock, and importing torch needs little else.
            with ThreadPoolExecutor(1, "tissue") as pool:
                finding = pool.submit(detect_tissue, slide, monitor, gaps := [])
                self.network.load(monitor)
                tissue = finding.result()
            memory.put_gaps(gaps)
            memory.put_tissue(tissue)
        patches = tissue.patches(grid)
        return Layout(
            size_px=(slide.width_px, slide.height_px),
            grid=grid,
            tissue=tissue,
            patches=patches,
            blocks=blocks_of(patches),
        )

    def reader(self, slide: Slide, layout: Layout, memory: SlideMemory) -> Callable[[list[Cell]], Pixels]:
        """Reads patches as the network wants them, and notes in the memory what is damaged."""

        def read(cells: list[Cell]) -> Pixels:
            gaps: list[Box] = []
            pixels = layout.grid.read_patches(slide, cells, gaps)
            memory.put_gaps(gaps)
            return pixels

        if (target := self.model.card.stain_target) is None:
            return read
        normalise = normaliser(read, layout.patches, target)
        return lambda cells: normalise(read(cells))

    def finds_strange(self, memory: SlideMemory) -> bool:
        familiar = None if self.model.anything_goes else self.model.familiar
        return bool(familiar and familiar.is_strange(memory.summaries(_TILES_TO_JUDGE_BY)[1]))

    def report(self, slide: Slide, memory: SlideMemory, monitor: Monitor) -> None:
        """Why the result may not be trusted."""
        if gaps := memory.gaps():
            monitor.notice(describe_gaps(slide, gaps))
        if self.finds_strange(memory):
            monitor.notice(f"{slide.path.name}: {STRANGE}")

    def _infer(
        self,
        runner: Runner,
        slide: Slide,
        memory: SlideMemory,
        layout: Layout,
        outliner: Outliner,
        request: Request,
        monitor: Monitor,
    ) -> None:
        from vicinity_desktop.inference.engine import Engine, Order

        order = Order(
            read=self.reader(slide, layout, memory),
            grid=layout.grid,
            blocks=layout.blocks,
            to_decode=outliner.undecoded,
            view_px=request.view_px,
            on_preview=outliner.on_preview,
            on_decoded=outliner.on_decoded,
            use_context=request.use_context,
        )
        Engine(runner, memory, order, monitor).run()
        give_back_memory()


@lru_cache(1)
def _segmenter_of(network: ModelFile, device: str, float32: bool) -> Segmenter:
    return Segmenter(network, device=device, float32=float32)


def shared_segmenter(model: ModelFile, *, device: str = "auto", float32: bool = False) -> Segmenter:
    """One process loads a network once, however many requests come for it."""
    return _segmenter_of(model.untaught, device, float32).with_model(model)


def _is_readable(slide: Slide, box: Box) -> bool:
    left, top, right, bottom = map(round, box)
    slide.read(left, top, max(1, right - left), max(1, bottom - top), gaps=(gaps := list[Box]()))
    return not gaps


def _view_first(blocks: list[Cell], view_px: Box | None, layout: Layout) -> list[Cell]:
    """Those in view from its middle outward, then the rest row by row."""
    left, top, right, bottom = np.array(view_px or (-9, -9, -9, -9)) / (BLOCK * layout.grid.patch_px if view_px else 1)

    def urgency(block: Cell) -> tuple[float, ...]:
        in_view = left - 1 < block[0] < right and top - 1 < block[1] < bottom
        distance = math.dist(block, ((left + right - 1) / 2, (top + bottom - 1) / 2))
        return distance if in_view else math.inf, *block[::-1]

    return sorted(blocks, key=urgency)


def _blocks_near(area_px: shapely.Geometry | None, layout: Layout) -> list[Cell]:
    """Within a patch of the area, so that blending gives it the outlines that the whole slide would."""
    blocks = list(layout.blocks)
    if area_px is None or not blocks:
        return blocks
    corners = np.array(blocks) * BLOCK
    boxes = shapely.box(*(np.hstack([corners - 1, corners + BLOCK + 1]) * layout.grid.patch_px).T)
    return [blocks[index] for index in shapely.STRtree(boxes).query(area_px, "intersects")]
