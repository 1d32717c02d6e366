"""Checks CUDA against the CPU, and times it against the plain procedure, the reader alone and the network alone.

    python -m benchmarks.cuda SCRATCH_FOLDER [--tissue SLIDE]

The exit status is 1 if fewer than 99.5% of the labels agree.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks import speed
from vicinity_desktop.errors import DeviceError
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.plan import BLOCK, blocks_of
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.workers import usable_cores


def reader_rate(path: Path, segmenter: Segmenter) -> float:
    with Slide(path) as slide, ThreadPoolExecutor(usable_cores()) as pool:
        grid, began = segmenter.grid(slide), time.perf_counter()
        blocks = blocks_of(np.ones(grid.shape, bool)).values()
        return sum(pool.map(lambda cells: len(grid.read_patches(slide, cells)), blocks)) / (time.perf_counter() - began)


def network_rate(segmenter: Segmenter, rounds: int) -> float:
    runner, size = segmenter.network.load(), segmenter.model.card.design.patch_size
    patches, times = np.zeros((BLOCK**2, size, size, 3), np.uint8), []
    with runner.working():
        for _ in range(rounds):
            began = time.perf_counter()
            features, embeddings, *_ = runner.encode(patches)
            runner.scores(features, torch.from_numpy(embeddings).to(runner.device.target))
            times.append(time.perf_counter() - began)
    return len(patches) / float(np.median(times))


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
    cpu_rate, labels = speed.plain(small, model, torch.device("cpu"))
    patches, seconds, _ = speed.command(large, model, "--device", options.device)
    print(f"{device.label}, {device.dtype}: the command took {seconds:.1f} s for {patches} patches")
    shares = [speed.agreement(small, model, labels, device=options.device, float32=wide) for wide in (True, False)]
    print("Labels that agree with the plain CPU's: {:.3%} in float32, {:.3%} by default".format(*shares))

    segmenter = Segmenter(model, device=options.device)
    network, reader = network_rate(segmenter, 50 if device.is_gpu else 2), reader_rate(large, segmenter)
    with Slide(large) as slide:
        began = time.perf_counter()
        segmenter.segment(slide, Request(remember=False))
        engine = patches / (time.perf_counter() - began)
    plain_rate = speed.plain(small, model, device.target)[0]
    print(f"Patches a second: engine {engine:.1f}, reader {reader:.1f}, network {network:.1f}")
    print(f"Plain: {plain_rate:.1f} on this device, {cpu_rate:.1f} on the CPU")
    print(f"Engine: {engine / plain_rate:.1f} times plain, {engine / min(reader, network):.0%} of the slower part")
    raise SystemExit(min(shares) < 0.995 or segmenter.network.device_label != device.label)


if __name__ == "__main__":
    main()
