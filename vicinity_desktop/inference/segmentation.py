"""One slide from start to finish. Torch is imported only when the slide's memory lacks something."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import shapely

from vicinity_desktop.annotations.proposals import Tile, mend_seams
from vicinity_desktop.errors import DeviceError
from vicinity_desktop.inference.outlining import Layout, Outliner
from vicinity_desktop.inference.plan import BLOCK, blocks_of
from vicinity_desktop.memory.slide_memory import Scores, SlideMemory, memory_path
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor, ignore
from vicinity_desktop.slides.grid import Box, Cell, PatchGrid
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.tissue import detect_tissue

if TYPE_CHECKING:
    from vicinity_desktop.inference.runner import Runner

DEFAULT_MIN_AREA_UM2 = 500.0
T = TypeVar("T")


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


WHOLE_SLIDE = Request()


class Segmenter:
    """A model ready for any number of slides. The network is loaded once, when first needed."""

    def __init__(self, model: ModelFile, *, device: str = "auto", float32: bool = False) -> None:
        self.model, self._device_name, self._float32 = model, device, float32
        self._runner: Runner | None = None
        self._loading = threading.Lock()
        self.device_label: str | None = None
        """None until the network has been needed."""

    def memory_path(self, slide: Slide) -> Path:
        return memory_path(slide, self.model.trunk_digest, float32=self._float32)

    def open_memory(self, slide: Slide) -> SlideMemory:
        return SlideMemory(self.memory_path(slide), self.model.digest)

    def grid(self, slide: Slide) -> PatchGrid:
        return PatchGrid.over(slide, mpp=self.model.card.mpp, patch_size=self.model.card.design.patch_size)

    def segment(self, slide: Slide, request: Request = WHOLE_SLIDE, monitor: Monitor = UNWATCHED) -> list[Tile]:
        """The final tiles, row by row. A cancelled run resumes where it stopped."""
        grid, finals = self.grid(slide), dict[Box, Tile]()

        def clipped(tile: Tile) -> Tile:
            return tile if request.area_px is None else tile.within(request.area_px)

        def collect(tile: Tile) -> None:
            if tile.final:
                finals[tile.frame.bounds] = tile
            request.on_tile(clipped(tile))

        lasting = request.remember and request.use_context
        with self.open_memory(slide) if lasting else SlideMemory(None, self.model.digest) as memory:
            layout = self._layout(slide, grid, memory, monitor)
            wanted = _blocks_near(request.area_px, layout)
            outliner = Outliner(
                memory, self.model.card, layout, wanted=wanted, min_area_um2=request.min_area_um2, on_tile=collect
            )
            ready = outliner.claim_ready()
            for done, block in enumerate(ready):
                monitor.step("Tracing outlines", done, len(ready))
                outliner.finish(block)
            if outliner.undecoded:
                self._on_best_device(
                    lambda runner: _infer(runner, slide, memory, layout, outliner, request, monitor), monitor
                )
        boxes = sorted(finals, key=lambda box: box[1::-1])
        for tile in mend_seams([finals[box] for box in boxes], request.min_area_um2 / slide.require_mpp() ** 2):
            collect(tile)
        return [tile for box in boxes if not (tile := clipped(finals[box])).frame.is_empty]

    def patch_without_context(self, slide: Slide, cell: Cell, monitor: Monitor = UNWATCHED) -> Scores:
        """What the network makes of one patch alone."""

        def run(runner: "Runner") -> Scores:
            with runner.working():
                features, _, projections = runner.encode(self.grid(slide).read_patches(slide, [cell]))
                context, _ = runner.attend(projections, [projections], np.full((1, runner.design.side**2), -1))
                scores: Scores = runner.scores(features, context)[0]
                return scores

        return self._on_best_device(run, monitor)

    def prepare(self, slide: Slide, monitor: Monitor = UNWATCHED) -> None:
        """Load the network and find the tissue ahead of time, so that a run can begin at once."""
        with self.open_memory(slide) as memory:
            self._layout(slide, self.grid(slide), memory, monitor)
        self.load(monitor)

    def close(self) -> None:
        """Let go of the network."""
        self._runner = None

    def _layout(self, slide: Slide, grid: PatchGrid, memory: SlideMemory, monitor: Monitor) -> Layout:
        tissue = memory.tissue()
        if tissue is None:
            # Reading the overview needs no interpreter lock, and importing torch needs little else.
            with ThreadPoolExecutor(1, "tissue") as pool:
                finding = pool.submit(detect_tissue, slide, monitor)
                self.load(monitor)
                tissue = finding.result()
            memory.put_tissue(tissue)
        return Layout(
            size_px=(slide.width_px, slide.height_px), grid=grid, tissue=tissue, blocks=blocks_of(tissue.patches(grid))
        )

    def load(self, monitor: Monitor = UNWATCHED) -> "Runner":
        with self._loading:
            if self._runner is None:
                monitor.step("Loading the model")
                from vicinity_desktop.inference.devices import choose_device
                from vicinity_desktop.inference.runner import Runner
                from vicinity_desktop.networks.weights import load_network

                device = choose_device(self._device_name, float32=self._float32, monitor=monitor)
                try:
                    self._runner = Runner(load_network(self.model), device)
                except DeviceError as error:
                    return self._fall_back(error, monitor)
                self.device_label = device.label
            return self._runner

    def _on_best_device(self, work: Callable[["Runner"], T], monitor: Monitor) -> T:
        runner = self.load(monitor)
        try:
            return work(runner)
        except DeviceError as error:
            if not runner.device.is_gpu:
                raise
            runner = self._fall_back(error, monitor)
        return work(runner)

    def _fall_back(self, error: DeviceError, monitor: Monitor) -> "Runner":
        from vicinity_desktop.inference.devices import cpu
        from vicinity_desktop.inference.runner import Runner
        from vicinity_desktop.networks.weights import load_network

        monitor.notice(f"Going on with the CPU, because the GPU failed: {error}")
        self._runner = Runner(load_network(self.model), cpu(float32=self._float32))
        self.device_label = self._runner.device.label
        return self._runner


def _infer(
    runner: "Runner",
    slide: Slide,
    memory: SlideMemory,
    layout: Layout,
    outliner: Outliner,
    request: Request,
    monitor: Monitor,
) -> None:
    from vicinity_desktop.inference.engine import Engine, Order

    order = Order(
        slide=slide,
        grid=layout.grid,
        blocks=layout.blocks,
        to_decode=outliner.undecoded,
        view_px=request.view_px,
        on_preview=outliner.on_preview,
        on_decoded=outliner.on_decoded,
        use_context=request.use_context,
    )
    Engine(runner, memory, order, monitor).run()


def _blocks_near(area_px: shapely.Geometry | None, layout: Layout) -> list[Cell]:
    """Within a patch of the area, so that blending gives it the outlines that the whole slide would."""
    blocks = list(layout.blocks)
    if area_px is None or not blocks:
        return blocks
    corners = np.array(blocks) * BLOCK
    boxes = shapely.box(*(np.hstack([corners - 1, corners + BLOCK + 1]) * layout.grid.patch_px).T)
    return [blocks[index] for index in shapely.STRtree(boxes).query(area_px, "intersects")]
