"""Tables as spreadsheets save them."""

import csv
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.slides.formats import slide_stem, slides_in

LARGEST_TABLE_BYTES = 64 << 20


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float:
        """A decimal comma is read as a point: no number in these tables runs to thousands."""
        try:
            return float(self.text(column).replace(",", "."))
        except ValueError:
            raise self.fault(f"'{self.text(column)}' under '{column}' is not a number") from None

    def file(self, column: str) -> Path:
        path = self.path.parent / self.text(column).replace("\\", "/")
        if not path.is_file():
            raise self.fault(f"there is no {column} '{self.text(column)}' (paths start from the table's folder)")
        return path

    def fault(self, cause: str) -> TrainingDataError:
        return TrainingDataError(f"{self.path}, line {self.line}: {cause}. Correct that row.")


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """The rows under the first line that names all of `columns`, in any case and with any common separator."""
    try:
        if path.stat().st_size > LARGEST_TABLE_BYTES:
            raise TrainingDataError(f"{path}: over 64 MB, so it is not a table of slides. Name the table.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        for separator in ",;\t|":
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            for cells in reader:
                header = [cell.strip().casefold() for cell in cells]
                if set(columns) <= set(header):
                    if twice := [name for name in columns if header.count(name) > 1]:
                        raise TrainingDataError(f"{path}: two columns are named '{twice[0]}'. Rename one.")
                    rows = [
                        Row(path, reader.line_num, dict(zip(header, map(str.strip, row), strict=False)))
                        for row in reader
                    ]
                    return [row for row in rows if any(row.cells.values())]
    except OSError as error:
        raise TrainingDataError(f"{path}: cannot be read ({error.strerror}). Check that it is there.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise TrainingDataError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    raise TrainingDataError(f"{path}: no line names the columns {', '.join(columns)}. Add that header.")


class SlideFinder:
    """Finds the slide that a table names: with or without its extension or folder, in any case."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listed: dict[Path, dict[str, list[Path]]] = {}

    def _names_in(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listed:
            names = self._listed[folder] = defaultdict(list)
            with suppress(OSError, ValueError):  # a name that no folder can have
                for path in slides_in(folder):
                    for name in {path.name, path.stem, slide_stem(path)}:
                        names[_key(name)].append(path)
        return self._listed[folder]

    @cached_property
    def _subfolders(self) -> list[Path]:
        """Two levels down."""
        return sorted(path for pattern in ("*/", "*/*/") for path in self._folder.glob(pattern))

    def find(self, row: Row, column: str = "slide") -> Path | None:
        """Where the row says, or else in the table's folder, or else below that."""
        named = PurePosixPath(row.text(column).replace("\\", "/"))
        for folders in ([self._folder / named.parent], [self._folder], self._subfolders):
            found = [path for folder in folders for path in self._names_in(folder).get(_key(named.name), [])]
            found = [path for path in found if path.name == named.name] or found
            if len(found) > 1:
                raise row.fault(f"'{row.text(column)}' could be {found[0]} or {found[1]}")
            if found:
                return found[0]
        return None


def _key(name: str) -> str:
    """macOS stores accents apart from their letters, and spreadsheets do not."""
    return unicodedata.normalize("NFC", name).casefold()
