"""Builds dist/Vicinity, a bundle for this system that needs no Python.

uv run --group bundle python packaging/build.py
"""

import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from PIL import Image
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

ROOT = Path(__file__).resolve().parents[1]
BUILD, DIST = ROOT / "build", ROOT / "dist"
PREFACE = """Vicinity includes the software below, each under its own licence.

Qt, PySide6, OpenSlide and GEOS are under the LGPL. They are separate libraries in this bundle, and may be replaced.
Their source is at code.qt.io, openslide.org and libgeos.org. On Linux the bundle also holds libraries of the system
that built it. The starter model's data is credited in vicinity_desktop/models/README.md.
"""


def write_icons() -> None:
    reader = QImageReader(str(ROOT / "resources" / "icon.svg"))
    reader.setScaledSize(QSize(512, 512))
    reader.read().save(str(BUILD / "vicinity.png"))
    with Image.open(BUILD / "vicinity.png") as picture:
        for suffix in ("ico", "icns"):
            picture.save(BUILD / f"vicinity.{suffix}")


def dependencies(name: str, extras: set[str], found: dict[tuple[str, ...], metadata.Distribution]) -> None:
    distribution = metadata.distribution(name)
    if (key := (distribution.name, *sorted(extras))) in found:
        return
    found[key] = distribution
    for wanted in map(Requirement, distribution.requires or []):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            dependencies(wanted.name, wanted.extras, found)


def notices() -> str:
    dependencies("vicinity-desktop", set(), found := {})
    sections = {}
    for each in [*found.values(), metadata.distribution("pyinstaller")]:
        files = [f for f in each.files or [] if any(word in str(f).upper() for word in ("LICEN", "COPYING", "NOTICE"))]
        texts = [
            file.locate().read_text("utf-8", "replace") for file in files if file.suffix not in (".py", ".pyc", ".h")
        ]
        stated = each.metadata.get("License-Expression") or each.metadata.get("License") or ""
        sections[f"{each.name} {each.version}"] = "\n\n".join([stated, *texts])
    places = (Path(folder, "LICENSE.txt") for folder in (sysconfig.get_path("stdlib"), sys.base_prefix))
    texts = (path.read_text("utf-8") for path in places if path.exists())
    sections[f"Python {sys.version.split()[0]}"] = next(texts, "PSF-2.0")
    for path in sorted(Path("/usr/share/common-licenses").glob("*GPL-3")):  # PySide6 names these, but has no copy
        sections[path.name] = path.read_text("utf-8")
    return PREFACE + "".join(
        f"\n{'=' * 100}\n{title}\n\n{sections[title]}\n" for title in sorted(sections, key=str.casefold)
    )


def main() -> None:
    BUILD.mkdir(exist_ok=True)
    write_icons()
    (BUILD / "THIRD-PARTY-NOTICES.txt").write_text(notices(), "utf-8")
    folders = ["--distpath", DIST, "--workpath", BUILD]
    subprocess.run(
        [sys.executable, "-m", "PyInstaller", "--noconfirm", *folders, ROOT / "packaging" / "vicinity.spec"], check=True
    )
    bundle = DIST / ("Vicinity.app/Contents/Resources" if sys.platform == "darwin" else "Vicinity")
    for path in (ROOT / "LICENSE", BUILD / "THIRD-PARTY-NOTICES.txt"):
        shutil.copy(path, bundle)
    if sys.platform == "linux":
        for path in (*(ROOT / "packaging" / "linux").iterdir(), BUILD / "vicinity.png"):
            shutil.copy(path, bundle)
    print(bundle)


if __name__ == "__main__":
    main()
