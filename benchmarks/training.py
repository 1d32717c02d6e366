"""Shows what training achieves, and what it costs.

    python -m benchmarks.training table|fields|epoch DATA SCRATCH_FOLDER --model STAGE_2

DATA holds colon, lung and breast. STAGE_2 is the file of that name from models/recipe.py, which never saw the
held-out tissue. `table` is the paper's Table 3, `fields` a new two-class labelling against the clock, and `epoch`
the cost of MAF⁺.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import slides, tissue
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.datasets import LabelledSlide, find_labelled_slides
from vicinity_desktop.learning.evaluation import evaluate
from vicinity_desktop.learning.fitting import fit
from vicinity_desktop.learning.labels import UNLABELLED
from vicinity_desktop.learning.recipes import Recipe, Schedule
from vicinity_desktop.learning.starting import network_from
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.weights import save_model
from vicinity_desktop.progress import UNWATCHED, Monitor


def write_set(folder: Path, fields: list[tissue.Field]) -> list[LabelledSlide]:
    folder.mkdir(parents=True, exist_ok=True)
    for number, field in enumerate(fields):
        Image.fromarray(field.pixels).save(folder / f"{number}.png")
        Image.fromarray(field.labels).save(folder / f"{number}-mask.png")
    (folder / "index.csv").write_text(
        "image,mask,mpp\n" + "".join(f"{n}.png,{n}-mask.png,1\n" for n in range(len(fields)))
    )
    (folder / "classes.csv").write_text(
        "value,name\n" + "".join(f"{n},{name}\n" for n, name in enumerate(fields[0].names))
    )
    return find_labelled_slides(folder)


def table(data: Path, scratch: Path, start: ModelFile, steps: int) -> None:
    parts = {organ: tissue.split(data, organ) for organ in ("colon", "lung", "breast")}
    seen, rng = [slide for part, _ in parts.values() for slide in part], np.random.default_rng(0)
    by_slide = [
        [tissue.read_field(s) for s in parts["colon"][1] if s.group == group] for group in ("slide05", "slide10")
    ]
    tests = {
        **{organ: held_out for organ, (_, held_out) in parts.items()},
        "composites": write_set(
            scratch / "composites", [tissue.composite(by_slide[n % 2], 1024, rng) for n in range(6)]
        ),
    }
    for architecture in ("unet", "deeplabv3"):
        for radius in (0, 8):
            card = replace(start.card, design=replace(start.card.design, architecture=architecture, radius=radius))
            recipe = Recipe(start=start, schedule=Schedule(steps=steps, learning_rate=1e-3, crop_share=0.85))
            network = network_from(recipe, card)
            facts, _ = fit(network, card, seen, recipe.schedule, choose_device(), UNWATCHED)
            segmenter = Segmenter(save_model(network, card, scratch / "table.safetensors", overwrite=True))
            dice = {name: round(evaluate(segmenter, held_out).mean_dice, 3) for name, held_out in tests.items()}
            print(f"{architecture}, radius {radius}, {facts['minutes']} min: {dice}", flush=True)


def fields(data: Path, scratch: Path, start: ModelFile, minutes: float) -> None:
    """Lung with tumour and normal epithelium as one new class, against the rest."""
    table = np.full(256, UNLABELLED, np.uint8)
    table[:3] = 0, 1, 0
    for name, part in zip(("seen", "unseen"), tissue.split(data, "lung"), strict=True):
        relabelled = [
            tissue.Field(f.pixels, table[f.labels], ["Lining", "Support"]) for f in map(tissue.read_field, part)
        ]
        write_set(scratch / name, relabelled)
    vicinity, model, began = (
        [sys.executable, "-m", "vicinity_desktop"],
        scratch / "fields.safetensors",
        time.perf_counter(),
    )
    options = ["--model", start.path, "--max-minutes", str(minutes), "--overwrite", "--restart"]
    subprocess.run([*vicinity, "train", scratch / "seen", "-o", model, *options], check=True)
    seconds = time.perf_counter() - began
    scores = json.loads(
        subprocess.check_output([*vicinity, "evaluate", scratch / "unseen", "--model", model, "--json"])
    )
    print(f"{seconds:.0f} s: mean Dice {scores['mean_dice']:.3f} on {scores['slides']} unseen fields")


def epoch(data: Path, start: ModelFile, steps: int) -> None:
    """The varied recipe on colon, and the paper's on lung, where whole epochs are short enough to time."""
    for sampling, organ in (("varied", "colon"), ("plain", "lung")):
        seen, seconds = tissue.split(data, organ)[0][: None if sampling == "varied" else 20], []
        for radius in (0, 8):
            card, stamps = replace(start.card, design=replace(start.card.design, radius=radius)), []
            schedule = (
                Schedule(steps=steps, sampling=sampling)
                if sampling == "varied"
                else Schedule(epochs=2, sampling=sampling)
            )
            monitor = Monitor(lambda now, stamps=stamps: now.values and stamps.append(time.perf_counter()))
            fit(network_from(Recipe(start=start), card), card, seen, schedule, choose_device(), monitor)
            skipped = 2 if sampling == "varied" else len(stamps) // 2 - 1  # warming up, or the epoch with no memory
            seconds.append((stamps[-1] - stamps[skipped]) / (len(stamps) - 1 - skipped))
        print(
            f"{sampling}: {seconds[0]:.2f} s a step, {seconds[1]:.2f} s with MAF⁺: {seconds[1] / seconds[0] - 1:+.0%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("table", "fields", "epoch"))
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--minutes", type=float, default=6)
    options = parser.parse_args()
    start = ModelFile.open(options.model)
    print(slides.hardware(), flush=True)
    if options.what == "table":
        table(options.data, options.folder, start, options.steps or 150)
    elif options.what == "fields":
        fields(options.data, options.folder, start, options.minutes)
    else:
        epoch(options.data, start, options.steps or 24)


if __name__ == "__main__":
    main()
