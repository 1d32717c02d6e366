"""The area of each class, as a table."""

from dataclasses import dataclass

from vicinity_desktop.annotations.classes import is_ignored
from vicinity_desktop.annotations.content import Content
from vicinity_desktop.files import csv_bytes


@dataclass(frozen=True)
class ClassArea:
    name: str
    mm2: float
    confirmed_mm2: float
    percent: float | None
    """Of all classified area. Ignored classes have none."""


def class_areas(content: Content, mpp: float) -> list[ClassArea]:
    px2, scale = content.areas_px2(), (mpp / 1000) ** 2
    totals = {tissue.name: px2[tissue.name, False] + px2[tissue.name, True] for tissue in content.classes}
    counted = sum(area for name, area in totals.items() if not is_ignored(name))
    return [
        ClassArea(
            name, area * scale, px2[name, True] * scale, None if is_ignored(name) else 100 * area / (counted or 1)
        )
        for name, area in totals.items()
    ]


def areas_csv(areas: list[ClassArea], slide_name: str) -> bytes:
    rows = (
        [slide_name, a.name, f"{a.mm2:.6f}", "" if a.percent is None else f"{a.percent:.2f}", f"{a.confirmed_mm2:.6f}"]
        for a in areas
    )
    return csv_bytes([["slide", "class", "area_mm2", "percent", "confirmed_mm2"], *rows])
