"""The table that gives each slide its label and its patient."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vicinity_desktop.annotations.classes import folded
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.learning.tables import SlideFinder, read_table
from vicinity_desktop.progress import UNWATCHED, Monitor

_MOST_CLASSES = 100


@dataclass(frozen=True)
class Case:
    path: Path
    label: str
    group: str
    """Empty where the table gives none."""
    mpp: float | None


def read_cohort(table: Path, *, mpp: float | None = None, monitor: Monitor = UNWATCHED) -> list[Case]:
    """Rows without a slide or a label are named and left out. Rows that contradict each other are an error."""
    finder, spellings = SlideFinder(table.parent), dict[str, str]()
    cases: dict[Path, tuple[Case, int]] = {}
    conflicts = []
    for row in read_table(table, ("slide", "label")):
        where, name, written = f"{table}, line {row.line}", row.text("slide"), " ".join(row.text("label").split())
        if not name or (path := finder.find(row)) is None:
            monitor.notice(f"{where}: left out, as no slide is called '{name}'.")
            continue
        if not written:
            monitor.notice(f"{where}: left out, as '{name}' has no label.")
            continue
        if (label := spellings.setdefault(folded(written), written)) != written:
            monitor.notice(f"{where}: '{written}' counts as '{label}'.")
        group = (row.text("group") or row.text("patient")).casefold()
        case = Case(path, label, group, row.number("mpp") if row.text("mpp") else mpp)
        first, line = cases.setdefault(path.resolve(), (case, row.line))
        if (first.label, first.group) != (label, group):
            conflicts.append(f"'{name}' on lines {line} and {row.line}")
    if conflicts:
        raise TrainingDataError(
            f"{table}: the label or group differs for {'; '.join(conflicts)}. Keep one row of each."
        )
    if not cases:
        raise TrainingDataError(f"{table}: no row matches a slide. Put the table in or just above the slides' folder.")
    return [case for case, _ in cases.values()]


def classes_of(cases: list[Case], table: Path) -> tuple[str, ...]:
    counts = Counter(case.label for case in cases)
    if not 2 <= len(counts) <= _MOST_CLASSES:
        raise TrainingDataError(
            f"{table}: its usable slides have {len(counts)} labels, and a classifier needs 2 to {_MOST_CLASSES}. "
            "Check the column 'label'."
        )
    return tuple(sorted(counts, key=str.casefold))
