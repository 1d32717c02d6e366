"""Tissue classes: names as QuPath allows them, and their colours."""

import colorsys
import json
import unicodedata
import zlib
from dataclasses import dataclass

from vicinity_desktop.files import shipped
from vicinity_desktop.slides.source import Color

UNCLASSIFIED_COLOR: Color = (255, 0, 0)
_KNOWN_COLORS: dict[str, Color] = {
    # QuPath's defaults
    "Tumor": (200, 0, 0),
    "Stroma": (150, 200, 150),
    "Immune cells": (160, 90, 160),
    "Necrosis": (50, 50, 50),
    "Other": (255, 200, 0),
    "Region*": (0, 0, 180),
    "Ignore*": (180, 180, 180),
    # The starter model's other classes
    "Normal epithelium": (0, 150, 220),
    "Adipose": (240, 180, 40),
    "Background": (255, 255, 255),
}


@dataclass(frozen=True)
class TissueClass:
    """A derived class is named by its parts, as in "Tumor: Positive"."""

    name: str
    color: Color

    @classmethod
    def named(cls, name: str) -> TissueClass:
        """The class with its customary colour, or else one that follows from its name."""
        red, green, blue = colorsys.hsv_to_rgb(zlib.crc32(name.encode()) % 360 / 360, 0.8, 0.85)
        return cls(name, _KNOWN_COLORS.get(name, (round(255 * red), round(255 * green), round(255 * blue))))


def clean_class_name(text: str) -> str | None:
    """The name as QuPath would hold it, with no blank part and no line break. None if nothing is left."""
    parts = (" ".join(part.splitlines()).strip() for part in text.split(":"))
    return ": ".join(part for part in parts if part) or None


def folded(name: str) -> str:
    """The same for names that differ only in case or spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_ignored(name: str) -> bool:
    """QuPath leaves classes that end in * out of training and of areas."""
    return name.endswith("*")


def class_sets() -> dict[str, list[TissueClass]]:
    """The ready-made sets of classes, by title."""
    sets = json.loads((shipped("resources") / "class-sets.json").read_bytes())
    return {
        title: [TissueClass(name, tuple(color)) for name, color in classes.items()] for title, classes in sets.items()
    }
