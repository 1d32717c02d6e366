"""What the window remembers from one day to the next."""

import json
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings

from vicinity_desktop.files import data_folder

_RECENT = 10


class Preferences:
    def __init__(self) -> None:
        self._file = QSettings(str(data_folder() / "preferences.ini"), QSettings.Format.IniFormat)

    def get(self, name: str, default: Any) -> Any:
        try:
            value = json.loads(str(self._file.value(name, "null")))
        except ValueError:
            return default
        return default if value is None else value

    def set(self, name: str, value: Any) -> None:
        self._file.setValue(name, json.dumps(value))

    def recent(self, name: str) -> list[Path]:
        return [Path(each) for each in self.get(name, [])]

    def add_recent(self, name: str, path: Path) -> None:
        paths = dict.fromkeys([path.absolute(), *self.recent(name)])
        self.set(name, [str(each) for each in paths][:_RECENT])
