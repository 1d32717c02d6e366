"""The CUDA path's failures, injected."""

import warnings
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.inference.plain import fast_logits, plain_logits
from tests.support import random_network, small_card, tissue_pixels
from vicinity_desktop.errors import DeviceError
from vicinity_desktop.inference import devices
from vicinity_desktop.inference.devices import Device, choose_device
from vicinity_desktop.inference.replay import Replay
from vicinity_desktop.inference.runner import Runner
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.networks.maf import MAF
from vicinity_desktop.progress import Monitor
from vicinity_desktop.slides.slide import Slide


class PretendGpu(Device):
    is_gpu, label = True, "Pretend GPU"


@pytest.fixture
def gpu(monkeypatch):
    """Takes every CUDA branch, while the arithmetic stays on the CPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_gpu", lambda *_: PretendGpu(torch.device("cpu"), torch.float32))
    for name in ("synchronize", "Stream", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: None)
    for name in ("stream", "device"):
        monkeypatch.setattr(torch.cuda, name, lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Mock(side_effect=RuntimeError("cannot be recorded")))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 32, 1 << 32))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)


def run(model, slide_path, monkeypatch, fault):
    """`fault(batch size)` may raise while the pretend GPU is in use."""
    segmenter, notices, encode = Segmenter(model, float32=True), [], MAF.encode
    segmenter.network.load()

    def faulty(network, images):
        if not notices:
            fault(len(images))
        return encode(network, images)

    monkeypatch.setattr(MAF, "encode", faulty)
    with Slide(slide_path) as slide:
        tiles = segmenter.segment(slide, Request(), Monitor(notice=notices.append))
    assert sum(shape.area for tile in tiles for shape in tile.outlines.values()) == pytest.approx(600 * 420)
    return segmenter.network.device_label, notices


def test_out_of_memory_means_a_smaller_batch(gpu, model, slide_path, monkeypatch):
    sizes = []

    def fault(size):
        sizes.append(size)
        if size > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    assert run(model, slide_path, monkeypatch, fault) == ("Pretend GPU", [])
    assert max(sizes) > 2 >= sizes[-1]


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUDA error: launch failure")]
)
def test_a_gpu_that_fails_hands_over_to_the_cpu_and_says_why(gpu, model, slide_path, monkeypatch, error):
    def fault(_):
        raise error

    label, (notice,) = run(model, slide_path, monkeypatch, fault)
    assert label == "CPU" and str(error) in notice


class PretendGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats each operation on the very tensors that it saw."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        for operation, arguments, options, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def graphs(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", PretendGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **_: graph)
    for name in ("Event", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock)


def test_a_recorded_network_gives_the_plain_result_for_a_short_block(graphs):
    network = random_network(small_card())
    patches = {(seed, 0): tissue_pixels(64, 64, seed) for seed in range(3)}
    assert isinstance(Runner(network, choose_device())._decoder, Replay)
    fast = fast_logits(network, choose_device(), patches)
    torch.testing.assert_close(fast, plain_logits(network, patches), atol=5e-3, rtol=1e-3)


def test_a_recording_that_froze_a_value_is_refused(graphs):
    with pytest.raises(RuntimeError, match="other results"):
        Replay(lambda rows: [rows * rows.sum().item()], [torch.ones(2)])


def test_an_old_driver_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("the driver is too old", stacklevel=1))
    notices = []
    assert not choose_device(monitor=Monitor(notice=notices.append)).is_gpu
    assert "driver is too old" in notices[0]
    with pytest.raises(DeviceError, match=r"driver is too old.*--device cpu"):
        choose_device("cuda")


def test_an_unknown_device_is_refused():
    with pytest.raises(DeviceError, match="auto, cpu, cuda"):
        choose_device("tpu")
