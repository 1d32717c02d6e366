"""The models made in the window. None is ever replaced."""

import itertools
import re
from pathlib import Path
from typing import Literal

from vicinity_desktop.files import data_folder
from vicinity_desktop.networks.card import STARTER

MODEL_SUFFIX = ".safetensors"
Shelf = Literal["models", "classifiers"]
_UNFIT_FOR_A_FILE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]+|(?i:^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)))')


def model_title(name: Path | str) -> str:
    return "Starter model" if name == STARTER else Path(name).stem


def kept(shelf: Shelf) -> list[Path]:
    return sorted((data_folder() / shelf).glob(f"*{MODEL_SUFFIX}"), key=lambda path: path.name.casefold())


def new_path(shelf: Shelf, name: str) -> Path:
    """Whatever the name looks like, the file lies on the shelf."""
    stem = _UNFIT_FOR_A_FILE.sub("_", name.strip()[:60]) or "Model"
    stems = itertools.chain([stem], (f"{stem} {number}" for number in itertools.count(2)))
    return next(path for each in stems if not (path := data_folder() / shelf / f"{each}{MODEL_SUFFIX}").exists())
