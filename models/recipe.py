"""Rebuilds the starter model from the folders colon, lung and breast in DATA.

    python models/recipe.py DATA WORK_FOLDER

The result is WORK_FOLDER/starter.safetensors. A stage whose file is already there is not run again.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import timm
import torch

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.cli.console import watching
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.datasets import LabelledSlide, find_labelled_slides
from vicinity_desktop.learning.evaluation import evaluate
from vicinity_desktop.learning.fitting import fit
from vicinity_desktop.learning.recipes import Schedule
from vicinity_desktop.networks.card import Card, Design, ModelFile
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import load_network, save_model

ENCODER_WEIGHTS = "resnet18.a1_in1k"
CLASSES = ("Tumor", "Stroma", "Immune cells", "Necrosis", "Normal epithelium", "Adipose", "Background")
CARD = Card(
    design=Design(architecture="deeplabv3plus", encoder="resnet18", output_stride=16),
    classes=tuple(map(TissueClass.named, CLASSES)),
    mpp=1.0,
    background="Background",
    aliases={"Complex stroma": "Stroma", "Debris": "Necrosis", "Normal": "Normal epithelium"},
)
WITHOUT_HELD_OUT = (
    Schedule(steps=1450, learning_rate=1e-3, crop_share=0.98, seed=0),
    Schedule(steps=1330, learning_rate=9e-4, crop_share=0.83, seed=1),
)
WITH_EVERYTHING = Schedule(steps=700, learning_rate=6e-4, crop_share=0.35, seed=2)


def stage(start: ModelFile | None, slides: list[LabelledSlide], schedule: Schedule, path: Path) -> ModelFile:
    if path.exists():
        return ModelFile.open(path)
    torch.manual_seed(schedule.seed)
    network = load_network(start) if start else MAF(CARD.design, len(CLASSES))
    if not start:
        network.encoder.load_state_dict(timm.create_model(ENCODER_WEIGHTS, pretrained=True).state_dict())
    with watching(path.stem) as monitor:
        _, familiar = fit(network, CARD, slides, replace(schedule, keep_statistics=False), choose_device(), monitor)
    return save_model(network, CARD, path, familiar=familiar)


def score(model: ModelFile, held_out: dict[str, list[LabelledSlide]]) -> dict[str, object]:
    scores: dict[str, object] = {"method": "pooled Dice on held-out slides, before the stage that saw them"}
    segmenter = Segmenter(model)
    for organ, slides in held_out.items():
        for use_context, title in ((True, organ), (False, f"{organ} without context")):
            result = evaluate(segmenter, slides, use_context=use_context)
            dice = result.pooled_dice
            if organ == "breast":
                dice = dict(zip(("Tumor", "Not tumor"), result.one_against_rest("Tumor"), strict=True))
            dice["mean"] = sum(dice.values()) / len(dice)
            scores[title] = {name: round(value, 3) for name, value in dice.items()}
            print(title, scores[title], flush=True)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    colon, lung, breast = (find_labelled_slides(options.data / organ) for organ in ("colon", "lung", "breast"))
    held_out = {
        "colon": [each for each in colon if each.group in ("slide05", "slide10")],
        "lung": lung[3::4],
        "breast": breast[1:],
    }
    everything = colon + lung + breast
    seen = [slide for slide in everything if not any(slide in part for part in held_out.values())]

    model = None
    for number, schedule in enumerate(WITHOUT_HELD_OUT, start=1):
        model = stage(model, seen, schedule, options.work / f"stage-{number}.safetensors")
    if not (scores := options.work / "scores.json").exists():
        scores.write_text(json.dumps(score(model, held_out)))
    model = stage(model, everything, WITH_EVERYTHING, options.work / "stage-3.safetensors")
    steps = sum(schedule.steps for schedule in (*WITHOUT_HELD_OUT, WITH_EVERYTHING))
    training = {"started_from": ENCODER_WEIGHTS, "steps": steps, "data": "Kather et al. 2016, WSSS4LUAD, BCSS"}
    card = replace(CARD, training=training, scores=json.loads(scores.read_text()))
    save_model(load_network(model), card, options.work / "starter.safetensors", familiar=model.familiar, overwrite=True)


if __name__ == "__main__":
    main()
