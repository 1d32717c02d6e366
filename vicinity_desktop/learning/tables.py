"""Tables as spreadsheets save them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vicinity_desktop.errors import TrainingDataError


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
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        for separator in ",;\t|":
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            for cells in reader:
                header = [cell.strip().casefold() for cell in cells]
                if set(columns) <= set(header):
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
