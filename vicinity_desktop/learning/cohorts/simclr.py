"""SimCLR (Chen et al. 2020): the encoder's last stage is tuned on a cohort's own tiles, without their labels."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vicinity_desktop.errors import SlideError, TrainingDataError
from vicinity_desktop.inference.devices import Device
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning import augment
from vicinity_desktop.learning.cohorts.cohort import Case
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.networks.weights import load_network, save_model
from vicinity_desktop.progress import Monitor, Progress
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Pixels

_MOST_TILES, _BATCH = 8192, 32
_TEMPERATURE = 0.2


def tune_encoder(
    segmenter: Segmenter, cases: Sequence[Case], path: Path, *, steps: int, seed: int, device: Device, monitor: Monitor
) -> tuple[ModelFile, list[float]]:
    """The tuned network, written to `path`, and the loss at each step."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), load_network(segmenter.model)
    size, width = network.design.patch_size, network.embed.in_features
    tuned = _last_stage(network)
    projection = nn.Sequential(
        nn.Linear(width, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 128)
    )
    nn.ModuleList([network, projection]).to(device.target)
    groups = [{"params": tuned, "lr": 1e-4}, {"params": list(projection.parameters()), "lr": 1e-3}]
    optimiser = torch.optim.AdamW(groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    losses: list[float] = []
    with tempfile.TemporaryFile(dir=path.parent) as file:
        each = max(1, min(_MOST_TILES, steps * _BATCH) // len(cases))
        for number, case in enumerate(cases):
            monitor.step("Gathering tiles", number, len(cases))
            # A slide that cannot be read is named when its features are wanted.
            with suppress(SlideError), Slide(case.path, mpp=case.mpp) as slide, segmenter.open_memory(slide) as memory:
                layout = segmenter.layout(slide, memory, monitor.muted())
                read, cells = segmenter.reader(slide, layout, memory), np.argwhere(layout.patches)[:, ::-1]
                for col, row in rng.permutation(cells)[:each].tolist():
                    file.write(read([(col, row)]).tobytes())
        file.flush()
        if not file.tell():
            raise TrainingDataError(f"{cases[0].path.parent}: no tissue was found on any slide. Check the slides.")
        tiles = np.memmap(file, np.uint8, "r").reshape(-1, size, size, 3)
        for step in range(steps):
            monitor.check()
            chosen = rng.permutation(len(tiles))[:_BATCH]
            views = np.stack([_view(tiles[number], rng) for number in (*chosen, *chosen)])
            with torch.autocast(device.target.type, torch.bfloat16, enabled=device.dtype == torch.bfloat16):
                _, pooled = network.encode(network.normalise(torch.from_numpy(views).to(device.target)))
            loss = _contrastive_loss(projection(pooled))
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
            monitor.progress(Progress("Tuning the encoder", step + 1, steps, {"loss": losses[-1]}))
    return save_model(network, segmenter.model.network_card, path), losses


def _last_stage(network: MAF) -> list[Tensor]:
    """Frees the parameters that the deepest map depends on and the one before it does not."""
    size, parameters = network.design.patch_size, list(network.encoder.parameters())
    earlier = network.encoder(torch.zeros(1, 3, size, size))[-2]
    reached = torch.autograd.grad(earlier.sum(), parameters, allow_unused=True)
    network.requires_grad_(False)
    return [parameter.requires_grad_() for parameter, found in zip(parameters, reached, strict=True) if found is None]


def _view(tile: Pixels, rng: np.random.Generator) -> Pixels:
    """A part half the tile wide, slightly rescaled, turned and restained."""
    size = len(tile)
    side = int(size * rng.uniform(0.4, 0.62))
    top, left = rng.integers(size - side, size=2)
    part = np.rot90(tile[top : top + side, left : left + side], int(rng.integers(4)))[:: rng.choice([-1, 1])]
    return augment.restain(np.asarray(cv2.resize(np.ascontiguousarray(part), (size // 2, size // 2)), np.uint8), rng)


def _contrastive_loss(projected: Tensor) -> Tensor:
    """Each view in the first half must pick its twin in the second from all other views, and the other way round."""
    unit, count = functional.normalize(projected), len(projected)
    similarity = (unit @ unit.T / _TEMPERATURE).fill_diagonal_(-torch.inf)
    return functional.cross_entropy(similarity, torch.arange(count, device=unit.device).roll(count // 2))
