"""A model's network, loaded once when it is first needed, on the best device that works."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from vicinity_desktop.errors import DeviceError
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor, ignore
from vicinity_desktop.workers import give_back_memory, lasting_imports, reuse_memory

if TYPE_CHECKING:
    from vicinity_desktop.inference.devices import Device
    from vicinity_desktop.inference.runner import Runner


class LazyNetwork:
    def __init__(self, model: ModelFile, device_name: str, *, float32: bool) -> None:
        self._model, self.device_name, self.float32 = model, device_name, float32
        self._runner: Runner | None = None
        self._loading = threading.Lock()
        self.device_label: str | None = None
        """None until the network has been needed."""
        self.on_device: Callable[[str], None] = ignore

    def load(self, monitor: Monitor = UNWATCHED) -> Runner:
        with self._loading:
            if self._runner is not None:
                return self._runner
            monitor.step("Loading the model")
            reuse_memory()
            with lasting_imports():
                from vicinity_desktop.inference import devices, runner  # noqa: F401

            device = devices.choose_device(self.device_name, float32=self.float32, monitor=monitor)
            try:
                return self._move_to(device)
            except DeviceError as error:
                return self._fall_back(error, monitor)

    def run[T](self, work: Callable[[Runner], T], monitor: Monitor) -> T:
        """If a GPU fails, `work` is called again on the CPU."""
        runner = self.load(monitor)
        try:
            return work(runner)
        except DeviceError as error:
            if not runner.device.is_gpu:
                raise
            runner = self._fall_back(error, monitor)
        return work(runner)

    def release(self) -> None:
        self._runner = None

    def _fall_back(self, error: DeviceError, monitor: Monitor) -> Runner:
        from vicinity_desktop.inference.devices import cpu

        monitor.notice(f"Going on with the CPU, because the GPU failed: {error}")
        return self._move_to(cpu(float32=self.float32))

    def _move_to(self, device: Device) -> Runner:
        from vicinity_desktop.inference.runner import Runner
        from vicinity_desktop.networks.weights import load_network

        self._runner = Runner(load_network(self._model), device)
        give_back_memory()
        self.device_label = device.label
        self.on_device(device.label)
        return self._runner
