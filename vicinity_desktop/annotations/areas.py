"""The area of each class, as a table."""

import csv
import io
from dataclasses import dataclass

from vicinity_desktop.annotations.classes import is_ignored
from vicinity_desktop.annotations.content import Content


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


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def areas_csv(areas: list[ClassArea], slide_name: str) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["slide", "class", "area_mm2", "percent", "confirmed_mm2"])
    for area in areas:
        percent = "" if area.percent is None else f"{area.percent:.2f}"
        names = map(spreadsheet_text, (slide_name, area.name))
        writer.writerow([*names, f"{area.mm2:.6f}", percent, f"{area.confirmed_mm2:.6f}"])
    return table.getvalue().encode("utf-8-sig", errors="replace")  # without the mark, Excel misreads other scripts
