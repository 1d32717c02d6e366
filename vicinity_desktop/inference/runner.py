"""The fast network on one device, with batches that shrink to fit its memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vicinity_desktop.errors import DeviceError
from vicinity_desktop.inference.devices import Device, first_line
from vicinity_desktop.inference.folding import fast_copy
from vicinity_desktop.inference.replay import Part, Replay
from vicinity_desktop.memory.teaching import SCORE_STEP, Scores
from vicinity_desktop.networks import compact
from vicinity_desktop.networks.attention import Projections
from vicinity_desktop.networks.maf import DEEPEST, MAF, Features
from vicinity_desktop.slides.source import Pixels

_CPU_BATCHES, _GPU_BATCH = {torch.float32: 4, torch.bfloat16: 8}, 16


class Encoded(NamedTuple):
    features: list[Features]
    """What decoding needs, batch by batch. Joining the batches would copy them to fresh pages."""
    embeddings: NDArray[np.float32]
    summaries: NDArray[np.float16]
    projections: Projections


class Runner:
    """Any number of threads may call it, each inside `working`."""

    def __init__(self, plain: MAF, device: Device) -> None:
        self.device, self.design = device, plain.design
        # On a CPU, larger maps than the starter's gain nothing from a full batch, and would need much memory.
        stride = 16 if self.design.architecture == "unet" else self.design.output_stride
        is_large = plain.embed.in_features * (self.design.patch_size / stride) ** 2 > 512 * 16**2
        self.batch_size = _GPU_BATCH if device.is_gpu else _CPU_BATCHES[device.dtype] // (2 if is_large else 1)
        self._depths: list[int] = []
        self._encoder: Replay | None = None
        self._decoder: Replay | None = None
        with self._gpu_faults():
            self._network = fast_copy(plain, device)
            if device.is_gpu:
                with torch.cuda.device(device.target), torch.inference_mode():
                    self._record()
                torch.cuda.synchronize(device.target)  # other streams are about to read the weights

    def _record(self) -> None:
        """A network that cannot be recorded, or not at this batch size, is launched kernel by kernel."""
        with suppress(RuntimeError):
            size = self.design.patch_size
            noise = np.random.default_rng(0).integers(256, size=(self.batch_size, size, size, 3), dtype=np.uint8)
            pixels = self._upload(noise)
            encoder = Replay(self._run_encoder, [pixels])
            pooled, _, *maps = encoder(pixels)
            self._encoder, self._decoder = encoder, Replay(self._run_decoder, [self._network.embed(pooled), *maps])

    @contextmanager
    def _gpu_faults(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not self.device.is_gpu:
                raise
            raise DeviceError(first_line(error)) from error

    @contextmanager
    def working(self) -> Iterator[None]:
        """Make this thread a worker: one core to itself and, on a GPU, a stream, so that copies overlap computing."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with self._gpu_faults(), torch.inference_mode():
                if self.device.is_gpu:
                    with torch.cuda.stream(torch.cuda.Stream(self.device.target)):  # type: ignore[no-untyped-call]
                        yield
                else:
                    yield
        finally:
            torch.set_num_threads(threads)

    def feature_budget(self) -> int:
        """Bytes of features that may wait on the device."""
        with self._gpu_faults():
            return torch.cuda.mem_get_info(self.device.target)[0] // 3 if self.device.is_gpu else 1 << 28

    def _in_batches(self, part: Part, *inputs: Tensor) -> list[list[Tensor]]:
        while True:
            size = self.batch_size
            try:
                return [part(*batch) for batch in zip(*(torch.split(each, size) for each in inputs), strict=True)]
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.batch_size = min(self.batch_size, size // 2)
            torch.cuda.empty_cache()

    def _upload(self, array: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self.device.target, non_blocking=True) if self.device.is_gpu else tensor

    def _run_encoder(self, pixels: Tensor) -> list[Tensor]:
        images = self._network.normalise(pixels)
        maps, pooled = self._network.encode(images.to(self.device.dtype))
        small = compact.reduced(maps, self.design.patch_size)
        features = {depth: maps[depth] for depth in self._network.depths_read} | compact.early_features(images, small)
        self._depths = list(features)
        return [pooled, compact.summaries(pixels, small), *features.values()]

    def _run_decoder(self, context: Tensor, *features: Tensor) -> list[Tensor]:
        maps = dict(zip(self._depths, features, strict=True))
        maps[DEEPEST] = self._network.fusion(maps[DEEPEST], context.to(self.device.dtype))
        return [self._network.decode_fused(maps).float(), compact.packed(maps, maps[DEEPEST])]

    def encode(self, patches: Pixels) -> Encoded:
        """All is complete on return, on any stream."""
        batches = self._in_batches(self._encoder or self._run_encoder, self._upload(patches))
        pooled, summaries = _joined(batch[:2] for batch in batches)
        embeddings = self._network.embed(pooled)
        projections = self._network.attention.project(embeddings)
        features = [dict(zip(self._depths, batch[2:], strict=True)) for batch in batches]
        return Encoded(features, _finite(embeddings).cpu().numpy(), summaries.half().cpu().numpy(), projections)

    def project(self, embeddings: NDArray[np.float32]) -> Projections:
        projections = self._network.attention.project(self._upload(embeddings))
        _finite(projections.values)  # also waits for this stream
        return projections

    def attend(
        self, own: Projections, nearby: list[Projections], neighbours: NDArray[np.int64]
    ) -> tuple[Tensor, Tensor]:
        """`neighbours` indexes the patches of `nearby`, taken in order."""
        keys, values = torch.cat([each.keys for each in nearby]), torch.cat([each.values for each in nearby])
        return self._network.attention.forward(own.queries, keys, values, self._upload(neighbours))

    def logits(self, features: list[Features], context: Tensor) -> tuple[Tensor, Tensor]:
        """At a stride of 4 or more, with the features for teaching, as bytes."""
        contexts = torch.split(context, [len(batch[DEEPEST]) for batch in features])
        logits, packed = _joined(
            result
            for own, batch in zip(contexts, features, strict=True)
            for result in self._in_batches(self._decoder or self._run_decoder, own, *batch.values())
        )
        return _finite(logits), packed

    def scores(self, features: list[Features], context: Tensor) -> tuple[Scores, NDArray[np.uint8]]:
        """With the features for teaching, as bytes."""
        logits, packed = self.logits(features, context)
        return _in_steps(logits).cpu().numpy(), packed.cpu().numpy()


def _in_steps(logits: Tensor) -> Tensor:
    """The best class stays ahead. Rounded alike, close classes would tie, and the first of them would always win."""
    exact = logits.contiguous().log_softmax(dim=1).div_(-SCORE_STEP)
    best = exact.amin(dim=1, keepdim=True)
    steps = torch.where(exact == best, best.floor(), exact.round().clamp_(min=best.floor() + 1))
    return steps.clamp_(max=255).to(torch.uint8)


def _joined(batches: Iterable[list[Tensor]]) -> list[Tensor]:
    return [torch.cat(each) if len(each) > 1 else each[0] for each in zip(*batches, strict=True)]


def _finite(values: Tensor) -> Tensor:
    if not values.sum().isfinite():
        raise DeviceError("The network's numbers overflowed. Use --float32, or another model.")
    return values
