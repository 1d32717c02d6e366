"""A slide classifier's file: NATMIL, with the network whose tile features it reads. Reading it needs no torch."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from vicinity_desktop.errors import ModelError
from vicinity_desktop.networks.card import ModelFile, save_with_part
from vicinity_desktop.networks.container import CLASSIFIER, explained, read_part


@dataclass(frozen=True, kw_only=True)
class ClassifierDesign:
    features: int
    width: int = 128
    blocks: int = 2
    heads: int = 8
    neighbours: int = 8
    pooling: Literal["gated", "mean", "max"] = "gated"


@dataclass(frozen=True, kw_only=True)
class ClassifierCard:
    design: ClassifierDesign
    classes: tuple[str, ...]
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ClassifierFile:
    encoder: ModelFile
    """The same file, as the network that makes the tiles' features."""
    card: ClassifierCard
    weights: dict[str, NDArray[Any]]

    @property
    def label(self) -> str:
        digest = hashlib.sha256(self.encoder.network_digest.encode())
        for key in sorted(self.weights):
            digest.update(self.weights[key].tobytes())
        return f"natmil-{digest.hexdigest()[:12]}"

    @classmethod
    def open(cls, name: Path | str) -> ClassifierFile:
        encoder = ModelFile.open(name, as_encoder=True)
        if (part := read_part(encoder.path, CLASSIFIER)) is None:
            raise ModelError(f"{name}: this model outlines tissue. Use a file made by 'vicinity train-classifier'.")
        with explained(encoder.path):
            facts, weights = part
            facts |= {"design": ClassifierDesign(**facts["design"]), "classes": tuple(facts["classes"])}
            return cls(encoder, ClassifierCard(**facts), weights)

    def save(self, path: Path, *, overwrite: bool = False) -> ClassifierFile:
        save_with_part(self.encoder, CLASSIFIER, asdict(self.card), self.weights, path, overwrite=overwrite)
        return self.open(path)
