"""Compares `vicinity segment` with the paper's procedure and with TIAToolbox, with the same weights.

    python -m benchmarks.speed SCRATCH_FOLDER [--tissue SLIDE] [--tiatoolbox PYTHON]

Vicinity is timed as a whole command with an empty cache. The others are timed on a smaller slide of the same
tissue, without their start-up, and the plain procedure writes no outlines.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide
import psutil
import torch
from PIL import Image
from torch.nn import functional

from benchmarks import slides
from tests.inference.plain import two_passes
from vicinity_desktop.files import data_folder
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.segmentation import DEFAULT_MIN_AREA_UM2, Segmenter
from vicinity_desktop.networks.card import STARTER, ModelFile
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import load_network, save_model
from vicinity_desktop.slides.slide import Slide

PATCH_PX = 512
"""256 px at 1 µm/px, on a slide of 0.5 µm/px."""


def square_slide(folder: Path, patches: int, tissue: Path | None) -> Path:
    side = math.ceil(math.sqrt(patches)) * PATCH_PX
    return slides.write_slide(folder / f"square-{side}.tif", (side, side), source=tissue)


def command(path: Path, model: ModelFile, *options: str, empty_cache: bool = True) -> tuple[int, float, float]:
    """Tissue patches, seconds and peak gigabytes of `vicinity segment`."""
    home = Path(os.environ["VICINITY_HOME"])
    if empty_cache:
        shutil.rmtree(home, ignore_errors=True)
    shutil.rmtree(home / "out", ignore_errors=True)  # or a finished slide would be skipped
    seconds, peak = timed("segment", path, "-o", home / "out", "--model", model.path, "--overwrite", *options)
    with Slide(path) as slide, Segmenter(model, float32="--float32" in options).open_memory(slide) as memory:
        return len(memory.decoded_cells()), seconds, peak


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of a command, with the processes that it starts."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "vicinity_desktop", *arguments], stdout=subprocess.DEVNULL)
    while True:
        try:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            status = process.wait(0.05)
            break
        except psutil.TimeoutExpired:
            continue
    seconds = time.perf_counter() - began
    if status:
        raise SystemExit(status)
    return seconds, peak / 1e9


def plain(path: Path, model: ModelFile, device: torch.device) -> tuple[float, dict[tuple[int, int], np.ndarray]]:
    """Patches a second, and each patch's labels at a stride of 4 or the decoder's."""
    network, size, labels = load_network(model).to(device), model.card.design.patch_size, {}
    with openslide.OpenSlide(path) as slide:
        cells = [
            (col, row)
            for row in range(slide.dimensions[1] // PATCH_PX)
            for col in range(slide.dimensions[0] // PATCH_PX)
        ]

        def read(cell: tuple[int, int]) -> np.ndarray:
            image = slide.read_region((cell[0] * PATCH_PX, cell[1] * PATCH_PX), 0, (PATCH_PX, PATCH_PX))
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.HAMMING))

        list(two_passes(network, cells[:8], read))
        began, kept = time.perf_counter(), {}
        for cell, logits, _ in two_passes(network, cells, read, batch_size=32 if device.type == "cuda" else 8):
            functional.interpolate(logits[None], size, mode="bilinear").max(dim=1).indices.cpu()
            kept[cell] = logits
        rate = len(cells) / (time.perf_counter() - began)
    for cell, logits in kept.items():
        labels[cell] = functional.avg_pool2d(logits, max(1, 4 * logits.shape[-1] // size)).argmax(dim=0).cpu().numpy()
    return rate, labels


def agreement(path: Path, model: ModelFile, labels: dict[tuple[int, int], np.ndarray], **options: object) -> float:
    segmenter = Segmenter(model, **options)
    with Slide(path) as slide:
        segmenter.segment(slide)
        with segmenter.open_memory(slide) as memory:
            return float(np.mean([memory.scores(cell).argmin(axis=0) == each for cell, each in labels.items()]))


class WithoutContext(torch.nn.Module):
    def __init__(self, network: MAF) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        features, pooled = self.network.encode(self.network.normalise(pixels))
        logits = self.network.decode(features, 0 * self.network.embed(pooled))
        return functional.interpolate(logits, self.network.design.patch_size, mode="bilinear")


def tiatoolbox(python: Path, path: Path, model: ModelFile) -> float:
    """Seconds, as reported from its own environment."""
    traced, size = path.with_name("without-context.pt2"), model.card.design.patch_size
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    network, any_batch = WithoutContext(load_network(model)).eval(), [{0: torch.export.Dim.DYNAMIC}]
    torch.export.save(torch.export.export(network, (example,), dynamic_shapes=any_batch), traced)
    script = Path(__file__).with_name("tiatoolbox_run.py")
    run = [python, "-P", script, traced, path]  # or cuda.py beside the script would pass for NVIDIA's package
    return float(subprocess.check_output(run, text=True, stderr=subprocess.DEVNULL).split()[-1])


def model_for(options: argparse.Namespace) -> ModelFile:
    model = ModelFile.open(options.model)
    if not options.design:
        return model
    architecture, encoder, stride = options.design.split(",")
    design = replace(model.card.design, architecture=architecture, encoder=encoder, output_stride=int(stride))
    torch.manual_seed(0)
    network, card = MAF(design, len(model.card.classes)), replace(model.card, design=design)
    return save_model(network, card, options.folder / "design.safetensors", overwrite=True)


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tissue", type=Path, help="a slide whose tissue is repeated; by default the sample")
    parser.add_argument("--model", default=STARTER, help="one that works at 1 µm/px on patches of 256 px")
    parser.add_argument("--design", help="an untrained network instead, such as deeplabv3,resnet50,8")
    parser.add_argument("--patches", type=int, default=3000)
    parser.add_argument("--rival-patches", type=int, default=256)
    return parser


def prepare(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["VICINITY_HOME"] = str(options.folder / "speed-home")
    print(slides.hardware(), flush=True)
    return options


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--tiatoolbox", type=Path, metavar="PYTHON", help="of an environment that has tiatoolbox")
    options = prepare(parser)
    model, device = model_for(options), choose_device(options.device, float32=options.float32)
    large, small = (
        square_slide(options.folder, count, options.tissue) for count in (options.patches, options.rival_patches)
    )
    flags = ["--device", options.device, *["--float32"] * options.float32]
    patches, seconds, peak = command(large, model, *flags)
    rate = patches / seconds
    print(f"Vicinity, {device.dtype}: {patches} patches in {seconds:.1f} s, {rate:.1f} a second, {peak:.2f} GB")
    print(f"Again, from the slide's memory: {command(large, model, *flags, empty_cache=False)[1]:.1f} s", flush=True)
    shutil.rmtree(data_folder())
    tracing = command(large, model, *flags, "--min-area", str(DEFAULT_MIN_AREA_UM2 + 1), empty_cache=False)[1]
    print(f"Tracing, storing and export alone: {tracing:.1f} s, {tracing / seconds:.1%} of the run", flush=True)
    plain_rate, labels = plain(small, model, device.target)
    print(f"Plain: {plain_rate:.1f} a second. Vicinity is {rate / plain_rate:.2f} times as fast.")
    print(
        f"Labels that agree: {agreement(small, model, labels, device=options.device, float32=options.float32):.3%}",
        flush=True,
    )
    if options.tiatoolbox:
        rival_rate = len(labels) / tiatoolbox(options.tiatoolbox, small, model)
        print(f"TIAToolbox: {rival_rate:.1f} a second. Vicinity is {rate / rival_rate:.2f} times as fast.")


if __name__ == "__main__":
    main()
