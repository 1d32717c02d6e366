"""One step of training MAF⁺, with the memory of embeddings that it reads."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.inference.devices import Device
from vicinity_desktop.inference.winograd import train_with_winograd
from vicinity_desktop.learning.batches import Batch, Numbers
from vicinity_desktop.learning.recipes import Schedule
from vicinity_desktop.networks import compact
from vicinity_desktop.networks.container import prefixed
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.slides.source import Pixels

_LABEL_SMOOTHING = 0.03
_RATE_SHARES = {("encoder.", "embed.", "attention."): 0.4, ("head.",): 8.0}
"""Under AdamW. What came trained moves gently, and the layer for the classes, which may be new, quickly."""


class _Output(NamedTuple):
    loss: Tensor
    pooled: Tensor
    predicted: Tensor
    labels: Tensor


class Trainer:
    def __init__(
        self, network: MAF, allowed: NDArray[np.bool_], patch_count: int, schedule: Schedule, device: Device
    ) -> None:
        """`allowed` is labels × classes."""
        self.network, self._schedule, self._device, self._label_count = network, schedule, device, len(allowed)
        network.to(device.target, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not device.is_gpu and device.dtype == torch.float32:
            train_with_winograd(network)
        self._allowed = functional.pad(torch.from_numpy(allowed), (0, 0, 0, 256 - len(allowed))).to(device.target)
        # The memory holds pooled maps, not embeddings, so that the embedding layer learns from every neighbour.
        self._memory = torch.zeros(patch_count, network.embed.in_features, dtype=torch.float16)
        self._filled = torch.zeros(patch_count, dtype=torch.bool)
        self._optimiser = _optimiser(network, schedule)
        self._scaler = torch.amp.GradScaler(device.target.type, enabled=device.dtype == torch.float16)
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        self._kept_norms = [norm for norm in norms if schedule.keep_statistics and norm.num_batches_tracked]

    def _autocast(self) -> torch.autocast:
        dtype = self._device.dtype
        return torch.autocast(self._device.target.type, dtype, enabled=dtype != torch.float32)

    def _images(self, pixels: Pixels) -> Tensor:
        return self.network.normalise(torch.from_numpy(pixels).to(self._device.target))

    def _remember(self, numbers: Numbers, pooled: Tensor) -> None:
        kept = torch.from_numpy(numbers >= 0)
        self._memory[numbers[numbers >= 0]] = pooled.detach().to("cpu", torch.float16)[kept]
        self._filled[numbers[numbers >= 0]] = True

    @torch.no_grad()
    def encode_into_memory(self, numbers: Numbers, pixels: Pixels) -> None:
        self.network.eval()
        with self._autocast():
            self._remember(numbers, self.network.encode(self._images(pixels))[1])

    @torch.no_grad()
    def summaries(self, pixels: Pixels) -> NDArray[np.float32]:
        self.network.eval()
        with self._autocast():
            maps, _ = self.network.encode(self._images(pixels))
        return compact.summaries(torch.from_numpy(pixels).to(self._device.target), maps).cpu().numpy()

    def step(self, batch: Batch, rate: float) -> float:
        """`rate` is a share of the schedule's learning rate. Returns the loss."""
        if batch.refreshed:
            self.encode_into_memory(*batch.refreshed)
        self.network.train()
        for norm in self._kept_norms:
            norm.eval()
        output = self._forward(batch)
        if not output.loss.isfinite() and not self._scaler.is_enabled():
            raise TrainingDataError("Training became unstable: its loss is not a number. Lower the learning rate.")
        self._remember(batch.stands_for, output.pooled)
        for group in self._optimiser.param_groups:
            group["lr"] = self._schedule.learning_rate * group["share"] * rate
        self._optimiser.zero_grad()
        self._scaler.scale(output.loss).backward()  # type: ignore[no-untyped-call]
        self._scaler.unscale_(self._optimiser)
        if self._schedule.optimiser == "adamw":
            nn.utils.clip_grad_norm_(self.network.parameters(), 5.0, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return output.loss.item()

    @torch.no_grad()
    def check(self, batch: Batch) -> tuple[float, NDArray[np.int64]]:
        """The loss, and pixel counts as `Evaluation.confusion` has them for one slide."""
        self.network.eval()
        output, columns = self._forward(batch), self._allowed.shape[1] + 1
        counts = torch.bincount((output.labels * columns + output.predicted).ravel(), minlength=256 * columns)
        return output.loss.item(), counts.view(256, columns)[: self._label_count].cpu().numpy()

    def _forward(self, batch: Batch) -> _Output:
        network, target = self.network, self._device.target
        with self._autocast():
            features, pooled = network.encode(self._images(batch.pixels))
            if not network.training:
                self._remember(batch.stands_for, pooled)
            context, has_context = self._context(pooled, torch.from_numpy(batch.neighbours))
            logits, helper_logits = network.decode(features, context).float(), network.helper(context).float()
        size = batch.labels.shape[-1]
        if logits.shape[-1] * 4 < size:
            logits = functional.interpolate(logits, size=size // 4, mode="bilinear")
        stride = size // logits.shape[-1]
        labels = torch.from_numpy(batch.labels[:, stride // 2 :: stride, stride // 2 :: stride]).to(target).long()
        return _Output(
            self._loss(logits, helper_logits, labels, has_context), pooled, logits.max(dim=1).indices, labels
        )

    def _context(self, pooled: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        network = self.network
        if not network.design.radius:
            return pooled.new_zeros(len(pooled), network.design.embedding_size), pooled.new_zeros(len(pooled)).bool()
        present = (neighbours >= 0) & self._filled[neighbours]
        numbers, rows = torch.unique(neighbours * present, return_inverse=True)
        context, attention = network.attention.among(
            network.embed(pooled),
            network.embed(self._memory[numbers].to(pooled)),
            torch.where(present, rows, -1).to(pooled.device),
        )
        return context, attention.sum(dim=(1, 2)) > 0

    def _loss(self, logits: Tensor, helper_logits: Tensor, labels: Tensor, has_context: Tensor) -> Tensor:
        """Cross-entropy of the pixels and of the helper. A label that allows several classes rewards their sum."""
        allowed = self._allowed[labels]
        known = allowed.any(dim=-1)
        log_chances = logits.permute(0, 2, 3, 1).log_softmax(dim=-1)
        missed = -log_chances.masked_fill(~allowed, -1e4).logsumexp(dim=-1)
        smoothing = _LABEL_SMOOTHING * (self._schedule.optimiser == "adamw")
        pixel_loss = (torch.lerp(missed, -log_chances.mean(dim=-1), smoothing) * known).sum() / known.sum().clamp(min=1)

        counts = (allowed & (allowed.sum(dim=-1, keepdim=True) == 1)).sum(dim=(1, 2)) * has_context[:, None]
        helper_loss = functional.cross_entropy(helper_logits, counts / counts.sum(dim=1, keepdim=True).clamp(min=1))
        return torch.lerp(pixel_loss, helper_loss, self._schedule.helper_weight if self.network.design.radius else 0)

    def state(self) -> dict[str, Tensor]:
        moments = self._optimiser.state_dict()["state"]
        return {
            "memory": self._memory,
            "filled": self._filled,
            **prefixed("network", self.network.state_dict()),
            **{f"moments.{number}.{key}": value for number, each in moments.items() for key, value in each.items()},
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self._memory, self._filled = state["memory"], state["filled"]
        self.network.load_state_dict(under("network", state))
        groups = self._optimiser.state_dict()["param_groups"]
        moments = {}
        for number, parameter in enumerate(self.network.parameters()):
            if stored := under(f"moments.{number}", state):
                # A fused step needs each moment laid out in memory as its parameter is.
                moments[number] = {
                    key: torch.empty_like(parameter).copy_(each) if each.ndim else each for key, each in stored.items()
                }
        self._optimiser.load_state_dict({"state": moments, "param_groups": groups})


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}."): each for key, each in tensors.items() if key.startswith(f"{prefix}.")}


def _optimiser(network: MAF, schedule: Schedule) -> torch.optim.Optimizer:
    if schedule.optimiser == "sgd":
        return torch.optim.SGD([{"params": network.parameters(), "share": 1.0}], momentum=0.9)
    groups = [
        {
            "params": [parameter],
            "share": next((share for parts, share in _RATE_SHARES.items() if name.startswith(parts)), 1.0),
            "weight_decay": 0.05 * (parameter.ndim > 1),
        }
        for name, parameter in network.named_parameters()
    ]
    return torch.optim.AdamW(groups, fused=True)
