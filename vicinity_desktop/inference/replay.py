"""Part of a network recorded as a CUDA graph. Launching its kernels one by one takes longer than running them."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Part = Callable[..., list[Tensor]]
"""From tensors with one row for each patch to others. No row depends on another."""


class Replay:
    """Any thread may call it, on its own stream, with as many rows as the examples have or fewer."""

    def __init__(self, part: Part, examples: Sequence[Tensor]) -> None:
        """Raises RuntimeError unless the recording gives for the examples what `part` itself gives."""
        self._inputs = [torch.zeros_like(each) for each in examples]
        self._graph, self._turn = torch.cuda.CUDAGraph(), threading.Lock()
        self._free = torch.cuda.Event()  # type: ignore[no-untyped-call]
        expected = part(*examples)  # this also chooses the kernels, which cannot be done while recording
        # Streams come from a pool for each priority. A worker that got this one would share cuBLAS's scratch space.
        stream = torch.cuda.Stream(priority=-1)  # type: ignore[no-untyped-call]
        # The outer context restores the stream, which the inner one does not after a failed recording.
        with torch.cuda.stream(stream), torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = part(*self._inputs)
        if not all(map(torch.equal, self(*examples), expected, strict=True)):
            raise RuntimeError("the recording gives other results")

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        rows, stream = len(inputs[0]), torch.cuda.current_stream()
        with self._turn:
            stream.wait_event(self._free)
            for place, given in zip(self._inputs, inputs, strict=True):
                place[:rows].copy_(given)
            self._graph.replay()
            outputs = [each[:rows].clone() for each in self._outputs]
            self._free.record(stream)
        return outputs
