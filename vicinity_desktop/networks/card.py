"""What a model file says of itself. Reading it needs no torch."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from safetensors import SafetensorError, safe_open

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.errors import ModelError
from vicinity_desktop.files import shipped

FORMAT_VERSION = 1
STARTER = "starter"
METADATA_KEY = "vicinity"
Architecture = Literal["unet", "deeplabv3", "deeplabv3plus"]
Position = Literal["learned", "sinusoidal", "none"]
_TRUNK = ("encoder.", "embed.", "attention.")


@dataclass(frozen=True, kw_only=True)
class Design:
    """The shape of a MAF⁺ network."""

    architecture: Architecture = "deeplabv3plus"
    encoder: str = "resnet18"
    output_stride: int = 16
    patch_size: int = 256
    radius: int = 8
    embedding_size: int = 1024
    heads: int = 8
    position: Position = "learned"

    def __post_init__(self) -> None:
        if self.architecture not in get_args(Architecture) or self.position not in get_args(Position):
            raise ValueError(f"unknown network {self.architecture} with {self.position} positions")

    @property
    def side(self) -> int:
        """Slots along one side of a neighbourhood."""
        return 2 * self.radius + 1


@dataclass(frozen=True, kw_only=True)
class Card:
    design: Design
    classes: tuple[TissueClass, ...]
    mpp: float
    background: str | None = None
    """The class that stands for glass. It gets no outlines."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Names in training data that count as one of the classes."""
    stain: Literal["none"] = "none"
    """Pixels reach the network as sRGB, without stain normalisation."""
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        return [tissue.name for tissue in self.classes]

    @property
    def tissue_classes(self) -> list[TissueClass]:
        return [tissue for tissue in self.classes if tissue.name != self.background]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, sort_keys=True)


@dataclass(frozen=True)
class ModelFile:
    """A model on disk, with the digests by which the slide memory knows its two layers."""

    path: Path
    card: Card
    trunk_digest: str
    """Of all that embeddings and attention depend on."""
    digest: str

    @property
    def label(self) -> str:
        """Names the model in exports, by content alone."""
        return f"{self.card.design.architecture}-{self.card.design.encoder}-{self.digest[:12]}"

    @classmethod
    def open(cls, name: Path | str = STARTER) -> "ModelFile":
        path = shipped("models") / "starter.safetensors" if str(name) == STARTER else Path(name)
        if not path.is_file():
            raise ModelError(f"{path}: there is no such model. Name a .safetensors file, or '{STARTER}'.")
        try:
            with safe_open(path, framework="numpy") as file:
                card = _parse(path, json.loads((file.metadata() or {})[METADATA_KEY]))
                trunk = hashlib.sha256(repr((card.design, card.mpp, card.stain)).encode())
                head = hashlib.sha256(repr((card.class_names, card.background)).encode())
                for key in sorted(file.keys()):
                    (trunk if key.startswith(_TRUNK) else head).update(file.get_tensor(key))
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"{path}: not a Vicinity model, or damaged ({error}). Use a file made by 'vicinity train'."
            ) from error
        head.update(trunk.digest())
        return cls(path, card, trunk.hexdigest()[:32], head.hexdigest()[:32])


def _parse(path: Path, stored: dict[str, Any]) -> Card:
    if stored.pop("format_version") > FORMAT_VERSION:
        raise ModelError(f"{path}: this model was made by a newer Vicinity. Update Vicinity to use it.")
    stored["design"] = Design(**stored["design"])
    stored["classes"] = tuple(TissueClass(each["name"], tuple(each["color"])) for each in stored["classes"])
    return Card(**stored)


def is_model_file(name: str) -> bool:
    """Whether a name means a model rather than a slide, going by the file's first bytes where there are some."""
    if name == STARTER or name.lower().endswith(".safetensors"):
        return True
    try:
        with Path(name).open("rb") as file:
            return file.read(10)[4:] == b'\0\0\0\0{"'
    except OSError:
        return False
