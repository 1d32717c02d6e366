"""The CUDA path's failures, injected."""

import warnings
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch

from vicinity_desktop.errors import DeviceError
from vicinity_desktop.inference import devices
from vicinity_desktop.inference.devices import Device, choose_device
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
