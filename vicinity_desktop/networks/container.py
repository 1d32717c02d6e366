"""The safetensors file around every model: its format version, its metadata, and its parts beside the network."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from vicinity_desktop.errors import ModelError

FORMAT_VERSION = 2
TAUGHT, CLASSIFIER, FAMILIAR = PARTS = "taught", "classifier", "familiar"
"""What a file may hold beside the network. Each is a prefix of its tensors, and a key of the metadata."""
Tensors = dict[str, NDArray[Any]]
_METADATA_KEY = "vicinity"


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"{path}: not a Vicinity model, or damaged ({error}). Use a file made by 'vicinity train'."
        ) from error


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    if not path.is_file():
        raise ModelError(f"{path}: there is no such model. Name a .safetensors file, or 'starter'.")
    with explained(path), safe_open(path, framework="numpy") as file:
        stored = json.loads((file.metadata() or {})[_METADATA_KEY])
        if stored.pop("format_version") > FORMAT_VERSION:
            raise ModelError(f"{path}: this model was made by a newer Vicinity. Update Vicinity to use it.")
        yield file, stored


def is_of_network(key: str) -> bool:
    return key.partition(".")[0] not in PARTS


def prefixed[T](prefix: str, tensors: dict[str, T]) -> dict[str, T]:
    return {f"{prefix}.{key}": each for key, each in tensors.items()}


def tensors_of(file: Any, part: str) -> Tensors:
    keys = (key for key in file.keys() if key.startswith(f"{part}."))  # noqa: SIM118 - it is no dict
    return {key.removeprefix(f"{part}."): file.get_tensor(key) for key in keys}


def metadata(facts: dict[str, Any]) -> dict[str, str]:
    return {_METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **facts}, sort_keys=True)}


def read_part(path: Path, part: str) -> tuple[dict[str, Any], Tensors] | None:
    with opened(path) as (file, stored):
        return (stored[part], tensors_of(file, part)) if part in stored else None
