"""Classes that only the neighbours reveal."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.inference.devices import cpu
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.datasets import LabelledSlide
from vicinity_desktop.learning.evaluation import evaluate
from vicinity_desktop.learning.fitting import fit
from vicinity_desktop.learning.labels import UNLABELLED, MaskFile
from vicinity_desktop.learning.recipes import Schedule
from vicinity_desktop.networks.card import Card, Design
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import save_model
from vicinity_desktop.progress import UNWATCHED

PLAIN, DARK, RED = (225, 150, 190), (70, 30, 130), (215, 40, 80)
BESIDE = {
    "Among dark": (DARK, DARK),
    "Among red": (RED, RED),
    "Dark on the left": (DARK, RED),
    "Dark on the right": (RED, DARK),
}
SIZE = 32


def write_slide(folder, seed, rows):
    """Threes of patches. The middle ones are labelled, and all look the same."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.arange(rows * 4) % 4).reshape(rows, 4)
    colors, labels = np.full((2 * rows, 12, 3), PLAIN), np.full((2 * rows, 12), UNLABELLED, np.uint8)
    for (row, col), kind in np.ndenumerate(kinds):
        colors[2 * row, [3 * col, 3 * col + 2]], labels[2 * row, 3 * col + 1] = list(BESIDE.values())[kind], kind
    colors, labels = (each.repeat(SIZE, 0).repeat(SIZE, 1) for each in (colors, labels))
    inner = np.abs(np.arange(max(labels.shape)) % SIZE - SIZE / 2) < 8  # patch borders are blended with the neighbours
    labels[~np.outer(inner[: labels.shape[0]], inner[: labels.shape[1]])] = UNLABELLED
    Image.fromarray((colors + rng.integers(-20, 20, colors.shape)).astype(np.uint8)).save(folder / f"{seed}.png")
    Image.fromarray(labels).save(folder / f"{seed}-mask.png")
    return LabelledSlide(
        folder / f"{seed}.png", 1.0, MaskFile(folder / f"{seed}-mask.png", dict(enumerate(BESIDE))), str(seed)
    )


@pytest.mark.parametrize(
    ("changes", "tells_neighbours", "tells_direction"),
    [({}, True, True), ({"position": "none"}, True, False), ({"radius": 0}, False, False)],
    ids=["MAF+", "no positions", "radius 0"],
)
def test_what_context_solves(tmp_path, changes, tells_neighbours, tells_direction):
    design = Design(
        architecture="deeplabv3", encoder="tu-test_resnet", patch_size=SIZE, radius=1, embedding_size=64, heads=4
    )
    card = Card(design=replace(design, **changes), classes=tuple(map(TissueClass.named, BESIDE)), mpp=1.0)
    torch.manual_seed(0)
    network = MAF(card.design, len(BESIDE))
    schedule = Schedule(
        steps=130, batch_size=16, learning_rate=2e-3, sampling="plain", keep_statistics=False, helper_weight=0.5
    )
    fit(network, card, [write_slide(tmp_path, 0, 12)], schedule, cpu(float32=True), UNWATCHED)
    segmenter = Segmenter(save_model(network, card, tmp_path / "model.safetensors"), device="cpu", float32=True)
    dice = list(evaluate(segmenter, [write_slide(tmp_path, 1, 10)]).pooled_dice.values())
    for pair, solved in ((dice[:2], tells_neighbours), (dice[2:], tells_direction)):
        assert np.mean(pair) > 0.85 if solved else np.mean(pair) < 0.65, dice
