"""The training loop of MAF⁺."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor

from vicinity_desktop.errors import Cancelled, DeviceError, TrainingDataError
from vicinity_desktop.inference.devices import Device
from vicinity_desktop.learning import augment
from vicinity_desktop.learning.batches import Batch, Batches, Numbers, balanced_patches, plain_batch
from vicinity_desktop.learning.checkpoints import Checkpoint
from vicinity_desktop.learning.datasets import LabelledSlide, label_names
from vicinity_desktop.learning.labels import allowed_classes
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.learning.patches import PatchIndex
from vicinity_desktop.learning.recipes import Schedule
from vicinity_desktop.learning.trainer import Trainer, under
from vicinity_desktop.memory.familiarity import Familiar
from vicinity_desktop.networks.card import Card
from vicinity_desktop.networks.container import prefixed
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.progress import Monitor, Progress

_WARM_UP = 0.03
_SGD_DECAY = 0.95
_CHECKS_FOR_A_CURVE, _CHECKS_FOR_STOPPING = 6, 30
_PATCHES_FOR_A_CURVE, _VALIDATED_PER_SLIDE_AND_CLASS = 24, 100
_FORWARD_BATCH = 8
_SAVE_SECONDS = 60
_RECENT = 30
_FAMILIAR_PATCHES = 48


@dataclass
class _Record:
    """How far a run is."""

    step: int = 0
    fraction: float = 0
    losses: list[float] = field(default_factory=list)
    checks: int = 0
    best_loss: float = 1e30
    checks_since_best: int = 0


class _Run:
    def __init__(
        self,
        network: MAF,
        card: Card,
        index: PatchIndex,
        learnt_slides: int,
        schedule: Schedule,
        device: Device,
        monitor: Monitor,
    ) -> None:
        self._card, self._index, self._schedule, self._monitor = card, index, schedule, monitor
        self._allowed = allowed_classes(index.names, card.class_names, card.aliases)
        learnt, shares = index.slide_of < learnt_slides, index.shares * self._allowed.any(axis=1)
        if not shares[learnt].any():
            raise TrainingDataError(
                f"{index.slides[0].path.parent}: no labelled area lies on the slides. "
                "Check that the annotations are theirs."
            )
        self._batches = Batches(index, self._allowed, learnt, schedule)
        self._trainer = Trainer(network, self._allowed, len(index.patches), schedule, device)
        self._steps = (
            schedule.steps
            or (schedule.epochs or 0) * self._batches.epoch_steps
            or int(np.clip(60 * self._batches.area / schedule.batch_size, 300, 20000))
        )
        rng = np.random.default_rng(schedule.seed)
        chosen = balanced_patches(index, shares * ~learnt[:, None], _VALIDATED_PER_SLIDE_AND_CLASS, rng)
        self._validated = np.sort(chosen if schedule.patience else chosen[:_PATCHES_FOR_A_CURVE])
        self._best: dict[str, Tensor] = {}
        self._last_seen = self._batches.last_seen
        self.record = _Record()

    def resume(self, checkpoint: Checkpoint) -> None:
        if stored := checkpoint.load():
            tensors, self.record = stored[0], _Record(**stored[1])
            self._trainer.restore(tensors)
            self._best = under("best", tensors)
            self._last_seen = self._batches.last_seen = tensors["last_seen"].numpy()
            self._monitor.notice(f"Going on from where this run stopped, at {min(1, self.record.fraction):.0%}.")

    def save(self, checkpoint: Checkpoint) -> None:
        tensors = (
            self._trainer.state() | prefixed("best", self._best) | {"last_seen": torch.from_numpy(self._last_seen)}
        )
        checkpoint.save(tensors, asdict(self.record), self._monitor)

    def steps(self, deadline: float) -> Iterator[None]:
        """Yields after each step."""
        record, schedule, batches = self.record, self._schedule, self._batches
        began, first_fraction, first_step = time.monotonic(), record.fraction, record.step
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(batches.draw, record.step, record.fraction)
            while record.fraction < 1 and record.checks_since_best < (schedule.patience or math.inf):
                batch = upcoming.result()
                epoch, turn = divmod(record.step, batches.epoch_steps)
                if schedule.sampling == "plain" and epoch and not turn:
                    self._refill(batches.epoch_patches(epoch), deadline)
                self._last_seen = batches.last_seen.copy()
                upcoming = reader.submit(
                    batches.draw, record.step + 1, max(record.fraction, (record.step + 1) / self._steps)
                )
                torch.manual_seed(schedule.seed * 1_000_003 + record.step)
                record.losses = [*record.losses, self._trainer.step(batch, self._rate())][-_RECENT:]
                record.step += 1
                now = time.monotonic()
                # One more step must fit before the deadline.
                spent = (now - began) * (1 + 1 / (record.step - first_step)) / max(deadline - began, 1e-3)
                record.fraction = max(record.step / self._steps, first_fraction + (1 - first_fraction) * spent)
                values = {"loss": float(np.mean(record.losses))} | (
                    self._check(deadline) if self._check_is_due() else {}
                )
                self._monitor.progress(Progress("Training", min(record.fraction, 1), 1, values))
                yield
        if self._best:
            self._trainer.network.load_state_dict(self._best)

    def familiar(self) -> Familiar:
        """From patches in the stains that training showed."""
        rng = np.random.default_rng(self._schedule.seed)
        numbers = np.resize(self._batches.epoch_patches(0), _FAMILIAR_PATCHES)
        views = (np.stack([augment.restain(each, rng) for each in b.pixels]) for b in self._chunks(numbers))
        return Familiar.of(np.concatenate([self._trainer.summaries(pixels) for pixels in views]))

    def _rate(self) -> float:
        fraction = self.record.fraction
        if self._schedule.optimiser == "sgd":
            return _SGD_DECAY ** int(fraction * self._steps / self._batches.epoch_steps + 1e-9)
        return min(1, 0.05 + fraction / _WARM_UP) * (1 + math.cos(math.pi * fraction)) / 2

    def _chunks(self, numbers: Numbers) -> Iterator[Batch]:
        for start in range(0, len(numbers), _FORWARD_BATCH):
            yield plain_batch(self._index, numbers[start : start + _FORWARD_BATCH])

    def _refill(self, samples: Numbers, deadline: float) -> None:
        """Only the patches that these samples can see."""
        for batch in self._chunks(self._index.seen_from(samples)):
            self._monitor.check()
            if time.monotonic() > deadline:
                return
            self._trainer.encode_into_memory(batch.stands_for, batch.pixels)

    def _check_is_due(self) -> bool:
        record, schedule = self.record, self._schedule
        if schedule.sampling == "plain":
            due = record.step % self._batches.epoch_steps == 0
        else:
            due = (
                record.fraction * (_CHECKS_FOR_STOPPING if schedule.patience else _CHECKS_FOR_A_CURVE)
                >= record.checks + 1
            )
        return bool(len(self._validated)) and (due or (record.fraction >= 1 and bool(self._best)))

    def _check(self, deadline: float) -> dict[str, float]:
        """Where it decides when to stop, with the whole context. For a curve alone, with what is at hand."""
        record, stopping = self.record, bool(self._schedule.patience)
        if stopping:
            self._refill(self._validated, deadline)
        losses, confusions = zip(*map(self._trainer.check, self._chunks(self._validated)), strict=True)
        loss = float(np.mean(losses))
        record.checks += 1
        if stopping:
            record.checks_since_best += 1
            if loss < record.best_loss:
                record.best_loss, record.checks_since_best = loss, 0
                self._best = {
                    key: each.to("cpu", copy=True) for key, each in self._trainer.network.state_dict().items()
                }
        scores = Evaluation(list(self._index.names), self._card.class_names, self._allowed, np.stack(confusions))
        return {"validation loss": loss} | ({"Dice": scores.mean_dice} if scores.pooled_dice else {})


def fit(
    network: MAF,
    card: Card,
    slides: Sequence[LabelledSlide],
    schedule: Schedule,
    device: Device,
    monitor: Monitor,
    *,
    validation: Sequence[LabelledSlide] = (),
    checkpoint: Checkpoint | None = None,
) -> tuple[dict[str, float | str], Familiar]:
    """Train `network` in place and leave it on the CPU. Returns what a model's file says of the run and its data.

    `validation` is scored along the way. It affects the weights only if the schedule has a patience.
    """
    saved = began = time.monotonic()
    everything = [*slides, *validation]
    with closing(PatchIndex(everything, label_names(everything), card, monitor)) as index:
        run = _Run(network, card, index, len(slides), schedule, device, monitor)
        if checkpoint:
            run.resume(checkpoint)
        try:
            for _ in run.steps(began + schedule.max_seconds):
                monitor.check()
                if checkpoint and time.monotonic() - saved > _SAVE_SECONDS:
                    run.save(checkpoint)
                    saved = time.monotonic()
        except Cancelled:
            if checkpoint:
                run.save(checkpoint)
            raise
        except torch.OutOfMemoryError as error:
            raise DeviceError("The GPU has too little memory for this training. Lower --batch-size.") from error
        familiar = run.familiar()
    network.cpu().eval()
    facts = {
        "steps": run.record.step,
        "stopped_early": run.record.fraction < 1,
        **{
            key: getattr(schedule, key)
            for key in ("batch_size", "optimiser", "learning_rate", "sampling", "helper_weight", "seed")
        },
        "minutes": round((time.monotonic() - began) / 60, 1),
        "loss": round(float(np.mean(run.record.losses)), 3),
    }
    return facts, familiar
