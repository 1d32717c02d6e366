"""Checks CUDA against the CPU, and times it against the plain procedure, the reader alone and the network alone.

    python -m benchmarks.cuda SCRATCH_FOLDER [--tissue SLIDE]

The exit status is 1 if fewer than 99.5% of the labels agree.
"""

import itertools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import speed
from vicinity_desktop.errors import DeviceError
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.engine import Engine, Order
from vicinity_desktop.inference.plan import BLOCK, blocks_of
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.memory.slide_memory import SlideMemory
from vicinity_desktop.progress import UNWATCHED, ignore
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.workers import usable_cores


def reader_rate(path: Path, segmenter: Segmenter) -> float:
    with Slide(path) as slide, ThreadPoolExecutor(usable_cores()) as pool:
        grid, began = segmenter.grid(slide), time.perf_counter()
        blocks = blocks_of(np.ones(grid.shape, bool)).values()
        return sum(pool.map(lambda cells: len(grid.read_patches(slide, cells)), blocks)) / (time.perf_counter() - began)


def network_rate(segmenter: Segmenter, patches: np.ndarray) -> float:
    """From pixels in the computer's memory to scores there, on two threads so that copies overlap computing."""
    runner = segmenter.network.load()
    rounds = 100 if runner.device.is_gpu else 1

    def run(rounds: int) -> None:
        with runner.working():
            for _ in range(rounds):
                features, embeddings, *_ = runner.encode(patches)
                runner.scores(features, torch.from_numpy(embeddings).to(runner.device.target))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, [1, 1]))
        began = time.perf_counter()
        list(pool.map(run, [rounds] * 2))
        return 2 * rounds * len(patches) / (time.perf_counter() - began)


def engine_rate(path: Path, segmenter: Segmenter) -> float:
    """From the file to the slide's memory on disk, without outlines."""
    with Slide(path) as slide, TemporaryDirectory(dir=path.parent) as folder:
        grid, began = segmenter.grid(slide), time.perf_counter()
        blocks = blocks_of(np.ones(grid.shape, bool))
        order = Order(
            read=partial(grid.read_patches, slide),
            grid=grid,
            blocks=blocks,
            to_decode=blocks.keys(),
            view_px=lambda: None,
            on_preview=lambda *_: None,
            on_decoded=ignore,
        )
        with SlideMemory(Path(folder, "memory.sqlite")) as memory:
            Engine(segmenter.network.load(), memory, order, UNWATCHED).run()
            return math.prod(grid.shape) / (time.perf_counter() - began)


def main() -> None:
    parser = speed.arguments(__doc__)
    parser.add_argument("--device", default="cuda")
    options = speed.prepare(parser)
    try:
        model, device = speed.model_for(options), choose_device(options.device)
    except DeviceError as error:
        raise SystemExit(str(error)) from error
    large, small = (
        speed.square_slide(options.folder, count, options.tissue) for count in (options.patches, options.rival_patches)
    )
    labels, plain = speed.plain(small, model, torch.device("cpu"))[1], speed.plain(small, model, device.target)[0]
    print(f"{device.label}, {device.dtype}. Plain: {plain:.1f} patches a second")
    patches, seconds, peak = speed.command(large, model, "--device", options.device)
    print(f"The command: {patches} in {seconds:.1f} s, {patches / seconds / plain:.1f} times plain, {peak:.1f} GB")
    shares = [speed.agreement(small, model, labels, device=options.device, float32=wide) for wide in (True, False)]
    print("Labels that agree with the plain CPU's: {:.3%} in float32, {:.3%} by default".format(*shares))

    segmenter = Segmenter(model, device=options.device)
    with Slide(small) as slide:
        block = segmenter.grid(slide).read_patches(slide, list(itertools.product(range(BLOCK), repeat=2)))
    network, reader = network_rate(segmenter, block), reader_rate(large, segmenter)
    engine = engine_rate(large, segmenter)
    print(f"Patches a second: network {network:.0f}, reader {reader:.0f}, engine {engine:.0f}")
    print(f"Engine: {engine / plain:.1f} times plain, {engine / min(reader, network):.0%} of the slower part")
    raise SystemExit(min(shares) < 0.995 or segmenter.network.device_label != device.label)


if __name__ == "__main__":
    main()
