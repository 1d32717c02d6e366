"""The training loop of MAF⁺."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.inference.devices import Device
from vicinity_desktop.inference.winograd import use_winograd
from vicinity_desktop.learning.datasets import LabelledSlide, label_names
from vicinity_desktop.learning.labels import allowed_classes
from vicinity_desktop.learning.patches import PatchIndex
from vicinity_desktop.learning.sampling import Sampler
from vicinity_desktop.networks.card import Card
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.progress import Monitor

_LABEL_SMOOTHING = 0.03
_WARM_UP = 0.03


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int | None = None
    """By default, in proportion to the labelled area."""
    max_seconds: float = math.inf
    """The learning rate follows the steps or the clock, whichever is further along."""
    batch_size: int = 12
    learning_rate: float = 3e-4
    keep_statistics: bool = True
    """Leave BatchNorm's statistics as they are. A small set would shift them, and undo what the start had learnt."""
    helper_weight: float = 0.2
    composite_share: float = 0.5
    crop_share: float = 0.75
    """The first part of the run, with twice the views at half the width. They teach more for their arithmetic."""
    seed: int = 0


@dataclass(frozen=True)
class _Batch:
    pixels: Tensor
    labels: Tensor
    neighbours: Tensor
    stands_for: Tensor
    refreshed: Tensor
    refreshed_pixels: Tensor


class _Batches:
    """Draws batches, and with each the few neighbours whose entries in the memory are the oldest.

    The paper refills the whole memory every epoch. Here most entries come free from the training passes.
    """

    def __init__(self, sampler: Sampler, patch_count: int) -> None:
        self._sampler = sampler
        self._last_seen = np.zeros(patch_count, np.int64)
        self._count = 0

    def draw(self, count: int, size: int) -> _Batch:
        self._count += 1
        samples = [self._sampler.sample(size) for _ in range(count)]
        neighbours = np.stack([sample.neighbours.ravel() for sample in samples]).astype(np.int64)
        stands_for = np.array([sample.stands_for for sample in samples])
        self._last_seen[stands_for[stands_for >= 0]] = self._count
        seen = np.unique(neighbours.clip(min=0))
        oldest = seen[np.argsort(self._last_seen[seen], kind="stable")[: max(1, count // 12)]]
        self._last_seen[oldest] = self._count
        arrays = (
            np.stack([sample.pixels for sample in samples]),
            np.stack([sample.labels for sample in samples]),
            neighbours,
            stands_for,
            oldest,
            np.stack([self._sampler.whole_patch(number) for number in oldest]),
        )
        return _Batch(*map(torch.from_numpy, arrays))


class _Trainer:
    def __init__(self, network: MAF, allowed: Tensor, patch_count: int, schedule: Schedule, device: Device) -> None:
        self.network, self.schedule, self.device = network, schedule, device
        self.allowed = functional.pad(allowed, (0, 0, 0, 256 - len(allowed))).to(device.target)
        # The memory holds pooled maps, not embeddings, so that the embedding layer learns from every neighbour.
        self.memory = torch.zeros(patch_count, network.embed.in_features, dtype=torch.float16)
        self.filled = torch.zeros(patch_count, dtype=torch.bool)
        gentle = ("encoder.", "embed.", "attention.query", "attention.key", "attention.value", "attention.out")
        groups = [
            {"params": [p], "share": 0.4 if name.startswith(gentle) else 1.0, "weight_decay": 0.05 * (p.ndim > 1)}
            for name, p in network.named_parameters()
        ]
        self.optimiser = torch.optim.AdamW(groups, fused=True)
        self.scaler = torch.amp.GradScaler(device.target.type, enabled=device.dtype == torch.float16)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.target.type, self.device.dtype, enabled=self.device.dtype != torch.float32)

    def _remember(self, numbers: Tensor, pooled: Tensor) -> None:
        self.memory[numbers] = pooled.detach().to("cpu", torch.float16)
        self.filled[numbers] = True

    def step(self, batch: _Batch, fraction: float) -> float:
        network, target = self.network, self.device.target
        network.encoder.eval()
        with torch.no_grad(), self._autocast():
            self._remember(batch.refreshed, network.encode(network.normalise(batch.refreshed_pixels.to(target)))[1])
        network.train()
        for module in network.modules():
            if self.schedule.keep_statistics and isinstance(module, torch.nn.BatchNorm2d):
                module.eval()

        present = (batch.neighbours >= 0) & self.filled[batch.neighbours]
        numbers, rows = torch.unique(batch.neighbours.clamp(min=0), return_inverse=True)
        with self._autocast():
            features, pooled = network.encode(network.normalise(batch.pixels.to(target)))
            embeddings = network.embed(torch.cat([pooled, self.memory[numbers].to(pooled)]))
            queries, keys, values = network.attention.project(embeddings)
            neighbours = torch.where(present, rows + len(pooled), -1).to(target)
            context, attention = network.attention(queries[: len(pooled)], keys, values, neighbours)
            logits, helper_logits = network.decode(features, context), network.helper(context)
        loss = self._loss(logits.float(), helper_logits.float(), batch.labels.to(target), attention.sum(dim=(1, 2)) > 0)
        self._remember(batch.stands_for[batch.stands_for >= 0], pooled[(batch.stands_for >= 0).to(target)])

        rate = min(1, 0.05 + fraction / _WARM_UP) * (1 + math.cos(math.pi * fraction)) / 2
        for group in self.optimiser.param_groups:
            group["lr"] = self.schedule.learning_rate * group["share"] * rate
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self.scaler.unscale_(self.optimiser)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss.item()

    def _loss(self, logits: Tensor, helper_logits: Tensor, labels: Tensor, has_context: Tensor) -> Tensor:
        """Cross-entropy of the pixels and of the helper. A label that allows several classes rewards their sum."""
        if logits.shape[-1] * 4 < labels.shape[-1]:
            logits = functional.interpolate(logits, size=labels.shape[-1] // 4, mode="bilinear")
        stride = labels.shape[-1] // logits.shape[-1]
        allowed = self.allowed[labels[:, stride // 2 :: stride, stride // 2 :: stride].long()]
        known = allowed.any(dim=-1)
        log_chances = logits.permute(0, 2, 3, 1).log_softmax(dim=-1)
        missed = -log_chances.masked_fill(~allowed, -1e4).logsumexp(dim=-1)
        per_pixel = torch.lerp(missed, -log_chances.mean(dim=-1), _LABEL_SMOOTHING)
        pixel_loss = (per_pixel * known).sum() / known.sum().clamp(min=1)

        counts = (allowed & (allowed.sum(dim=-1, keepdim=True) == 1)).sum(dim=(1, 2)) * has_context[:, None]
        helper_loss = functional.cross_entropy(helper_logits, counts / counts.sum(dim=1, keepdim=True).clamp(min=1))
        return torch.lerp(pixel_loss, helper_loss, self.schedule.helper_weight)


def fit(
    network: MAF, card: Card, slides: Sequence[LabelledSlide], schedule: Schedule, device: Device, monitor: Monitor
) -> dict[str, float]:
    """Train `network` in place and leave it on the CPU. Returns what a model's card says of the run."""
    began = time.monotonic()
    torch.manual_seed(schedule.seed)
    names = label_names(slides)
    allowed = allowed_classes(names, card.class_names, card.aliases)
    with closing(PatchIndex(slides, names, card, monitor)) as index, ThreadPoolExecutor(1) as reader:
        area = float((index.shares * allowed.any(axis=1)).sum())
        if not area:
            raise TrainingDataError(
                f"{slides[0].path.parent}: no labelled area lies on the slides. Check that the annotations are theirs."
            )
        steps = schedule.steps or int(np.clip(60 * area / schedule.batch_size, 300, 20000))
        sampler = Sampler(index, allowed, composite_share=schedule.composite_share, seed=schedule.seed)
        batches = _Batches(sampler, len(index.patches))
        network.to(device.target, memory_format=torch.channels_last)  # type: ignore[call-overload]
        use_winograd(network, device)
        trainer = _Trainer(network, torch.from_numpy(allowed), len(index.patches), schedule, device)
        started, losses, fraction = time.monotonic(), [], 0.0
        seconds = max(schedule.max_seconds - (started - began), 1e-3)

        def draw_next() -> Future[_Batch]:
            shrink = 2 if fraction < schedule.crop_share else 1
            return reader.submit(batches.draw, schedule.batch_size * shrink, card.design.patch_size // shrink)

        upcoming = draw_next()
        while fraction < 1:
            batch, upcoming = upcoming.result(), draw_next()
            losses.append(trainer.step(batch, fraction))
            fraction = max(len(losses) / steps, (time.monotonic() - started) / seconds)
            monitor.step(f"Training, loss {np.mean(losses[-50:]):.2f}", min(fraction, 1), 1)
    network.cpu().eval()
    return {
        "steps": len(losses),
        "batch_size": schedule.batch_size,
        "learning_rate": schedule.learning_rate,
        "seed": schedule.seed,
        "minutes": round((time.monotonic() - began) / 60, 1),
        "loss": round(float(np.mean(losses[-50:])), 3),
    }
