"""Which device runs the network, and in which arithmetic."""

import shutil
import warnings
from dataclasses import dataclass

import torch

from vicinity_desktop.errors import DeviceError
from vicinity_desktop.progress import UNWATCHED, Monitor


@dataclass(frozen=True)
class Device:
    target: torch.device
    dtype: torch.dtype

    @property
    def is_gpu(self) -> bool:
        return self.target.type == "cuda"

    @property
    def label(self) -> str:
        return torch.cuda.get_device_name(self.target) if self.is_gpu else "CPU"


def cpu(*, float32: bool = False) -> Device:
    """bfloat16 only where the processor has instructions for it: emulated, it is slower than float32."""
    native = torch.cpu._is_avx512_bf16_supported()
    return Device(torch.device("cpu"), torch.bfloat16 if native and not float32 else torch.float32)


def choose_device(name: str = "auto", *, float32: bool = False, monitor: Monitor = UNWATCHED) -> Device:
    """`name` is auto, cpu, cuda or cuda:N. Only auto falls back to the CPU, and it says why."""
    kind, _, number = name.lower().partition(":")
    if kind not in ("auto", "cpu", "cuda") or (number and not number.isdigit()):
        raise DeviceError(f"'{name}' is not a device. Use auto, cpu, cuda or cuda:N.")
    if kind == "cpu":
        return cpu(float32=float32)
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        present = torch.cuda.is_available()
    if present:
        try:
            return _gpu(torch.device("cuda", int(number or 0)), float32)
        except RuntimeError as error:
            cause = first_line(error)
    elif complaints:
        cause = first_line(complaints[0].message)
    elif shutil.which("nvidia-smi") and not torch.version.cuda:  # the driver of an NVIDIA card brings this program
        cause = "there is an NVIDIA card, but this torch was built without CUDA; the README says how to replace it"
    elif kind == "auto":
        return cpu(float32=float32)
    else:
        cause = "no CUDA GPU was found"
    if kind == "cuda":
        raise DeviceError(f"The GPU cannot be used ({cause}). Use --device cpu.")
    monitor.notice(f"Using the CPU, because the GPU cannot be used: {cause}")
    return cpu(float32=float32)


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


def _gpu(target: torch.device, float32: bool) -> Device:
    torch.ones(1, device=target).add_(1).item()  # a card too old for this build fails only when a kernel runs
    has_tensor_cores = torch.cuda.get_device_capability(target) >= (7, 0)
    return Device(target, torch.float16 if has_tensor_cores and not float32 else torch.float32)
