"""What a model file says of itself. Reading it needs no torch."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

import safetensors.numpy

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.errors import ModelError
from vicinity_desktop.files import shipped, write_atomically
from vicinity_desktop.memory.familiarity import Familiar
from vicinity_desktop.memory.teaching import COARSE, FINE, TaughtHead
from vicinity_desktop.networks.container import (
    CLASSIFIER,
    FAMILIAR,
    PARTS,
    TAUGHT,
    Tensors,
    is_of_network,
    metadata,
    opened,
    prefixed,
    tensors_of,
)
from vicinity_desktop.slides.stain import Stain

STARTER = "starter"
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
        if self.output_stride not in (8, 16):
            raise ValueError("the output stride must be 8 or 16")
        if not (self.heads > 0 and 0 < self.embedding_size <= 8192 and self.embedding_size % (4 * self.heads) == 0):
            raise ValueError(f"the embedding size must be a multiple of {4 * self.heads}, up to 8192")
        if not (0 <= self.radius <= 32 and 0 < self.patch_size <= 2048 and self.patch_size % 32 == 0):
            raise ValueError("the radius must be at most 32, and the patch a multiple of 32 px, up to 2048")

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
    stain: Literal["none", "macenko"] = "none"
    """With none, pixels reach the network as sRGB."""
    stain_target: Stain | None = None
    """What Macenko's method turns each slide's stain into."""
    training: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        return [tissue.name for tissue in self.classes]

    @property
    def tissue_classes(self) -> list[TissueClass]:
        return [tissue for tissue in self.classes if tissue.name != self.background]


@dataclass(frozen=True)
class ModelFile:
    """A network on disk, with the head that it was taught, if any."""

    path: Path
    network_card: Card = field(compare=False)
    network_digest: str
    """Of all that the slide memory depends on."""
    card: Card = field(compare=False)
    """With the classes that teaching has left."""
    digest: str
    head: TaughtHead | None = field(default=None, compare=False)
    familiar: Familiar | None = field(default=None, compare=False)
    anything_goes: bool = False
    """It was taught on tissue unlike its training data, so it does not warn of such."""

    @property
    def label(self) -> str:
        """Names the model in exports, by content alone."""
        return f"{self.card.design.architecture}-{self.card.design.encoder}-{self.digest[:12]}"

    @property
    def untaught(self) -> ModelFile:
        return replace(self, card=self.network_card, digest=self.network_digest, head=None, anything_goes=False)

    def with_head(
        self, head: TaughtHead, classes: tuple[TissueClass, ...], background: str | None, *, anything_goes: bool
    ) -> ModelFile:
        inputs = FINE + COARSE + len(self.network_card.classes) + 1
        if head.weights.shape != (len(head.contenders), inputs) or head.kept.shape != (
            len(classes),
            len(self.network_card.classes),
        ):
            raise ValueError("its taught head does not fit its network")
        training = {"taught_from": self.untaught.label}
        card = replace(self.network_card, classes=classes, background=background, training=training, scores={})
        digest = hashlib.sha256(repr((self.network_digest, card.class_names, background)).encode())
        for array in vars(head).values():
            digest.update(array.tobytes())
        return replace(self, card=card, digest=digest.hexdigest()[:32], head=head, anything_goes=anything_goes)

    @staticmethod
    def path_of(name: Path | str) -> Path:
        return shipped("models") / "starter.safetensors" if str(name) == STARTER else Path(name)

    @classmethod
    def open(cls, name: Path | str = STARTER, *, as_encoder: bool = False) -> ModelFile:
        """A slide classifier is refused, unless only its encoder is wanted."""
        path = cls.path_of(name)
        with opened(path) as (file, stored):
            if CLASSIFIER in stored and not as_encoder:
                raise ModelError(
                    f"{path}: this model classifies whole slides, and draws no outlines. Use 'vicinity classify'."
                )
            card = _card_from({key: value for key, value in stored.items() if key not in PARTS})
            # Exports name the model by this digest, so it must come out the same in every release.
            trunk = hashlib.sha256(repr((card.design, card.mpp, card.stain_target or card.stain)).encode())
            rest = hashlib.sha256(repr((card.class_names, card.background)).encode())
            for key in sorted(filter(is_of_network, file.keys())):
                (trunk if key.startswith(_TRUNK) else rest).update(file.get_tensor(key))
            rest.update(trunk.digest())
            familiar = Familiar(**tensors_of(file, FAMILIAR)) if FAMILIAR in stored else None
            model = cls(path, card, rest.hexdigest()[:32], card, rest.hexdigest()[:32], familiar=familiar)
            if not (taught := stored.get(TAUGHT)):
                return model
            head = TaughtHead(*(file.get_tensor(f"{TAUGHT}.{key}") for key in ("weights", "contenders", "kept")))
            strange = any(lesson["strange"] for lesson in taught["lessons"].values())
            return model.with_head(head, classes_from(taught["classes"]), taught["background"], anything_goes=strange)


def classes_from(stored: list[dict[str, Any]]) -> tuple[TissueClass, ...]:
    return tuple(TissueClass(each["name"], tuple(each["color"])) for each in stored)


def _card_from(stored: dict[str, Any]) -> Card:
    if target := stored.get("stain_target"):
        stored["stain_target"] = Stain(tuple(target["haematoxylin"]), tuple(target["eosin"]))
    stored |= {"design": Design(**stored["design"]), "classes": classes_from(stored["classes"])}
    card = Card(**stored)
    if not 0 < card.mpp < 1000 or (card.background and card.background not in card.class_names):
        raise ValueError("its card contradicts itself")
    return card


def save_with_part(
    model: ModelFile, part: str, facts: dict[str, Any], tensors: Tensors, path: Path, *, overwrite: bool
) -> None:
    """A copy of the model's network with this part, and with what it finds familiar."""
    with opened(model.path) as (file, _):
        kept = {key: file.get_tensor(key) for key in filter(is_of_network, file.keys())}
    parts: dict[str, tuple[dict[str, Any], Tensors]] = {FAMILIAR: ({}, vars(model.familiar))} if model.familiar else {}
    parts[part] = facts, tensors
    for name, (_, each) in parts.items():
        kept |= prefixed(name, each)
    described = metadata(asdict(model.network_card) | {name: each for name, (each, _) in parts.items()})
    write_atomically(path, safetensors.numpy.save(kept, described), overwrite=overwrite)


def is_classifier(name: Path | str) -> bool:
    with opened(ModelFile.path_of(name)) as (_, stored):
        return CLASSIFIER in stored


def is_model_file(name: str) -> bool:
    """Whether a name means a model rather than a slide, going by the file's first bytes where there are some."""
    if name == STARTER or name.lower().endswith(".safetensors"):
        return True
    try:
        with Path(name).open("rb") as file:
            return file.read(10)[4:] == b'\0\0\0\0{"'
    except OSError:
        return False
