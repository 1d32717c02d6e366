"""Where an unfinished run keeps its state, so that the same request goes on from there."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vicinity_desktop.errors import OutputError
from vicinity_desktop.files import cache_folder, write_atomically
from vicinity_desktop.progress import Monitor

_KEPT_RUNS = 3


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    def save(self, tensors: dict[str, Tensor], facts: dict[str, Any], monitor: Monitor) -> None:
        """A full disk must not end the run that it would have protected."""
        plain = {key: each.detach().cpu().contiguous() for key, each in tensors.items()}
        try:
            write_atomically(self.path, safetensors.torch.save(plain, {"facts": json.dumps(facts)}), overwrite=True)
        except OutputError as error:
            monitor.notice(f"This run cannot be resumed if it stops. {error}")

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        try:
            with safe_open(self.path, framework="pt") as file:
                return {key: file.get_tensor(key).clone() for key in file.keys()}, json.loads(file.metadata()["facts"])  # noqa: SIM118
        except OSError, SafetensorError:
            return None


class Checkpoints:
    """Of the run that `signature` describes. Only those of the last few unfinished runs are kept."""

    def __init__(self, signature: object) -> None:
        self._folder = cache_folder() / "training" / hashlib.sha256(repr(signature).encode()).hexdigest()[:24]
        with suppress(OSError):
            others = sorted(set(self._folder.parent.iterdir()) - {self._folder}, key=lambda path: -path.stat().st_mtime)
            for old in others[_KEPT_RUNS:]:
                shutil.rmtree(old)

    def __getitem__(self, name: str) -> Checkpoint:
        return Checkpoint(self._folder / f"{name}.safetensors")

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
