# Run by build.py, which first writes the icons.
import sys
from importlib.metadata import version
from pathlib import Path

from PyInstaller.utils.hooks import collect_all, collect_dynamic_libs, collect_submodules, copy_metadata

from vicinity_desktop.slides.formats import SCANNER_SUFFIXES

root = Path(SPECPATH).parent
icon = {"win32": "vicinity.ico", "darwin": "vicinity.icns"}.get(sys.platform)
icon = icon and str(root / "build" / icon)
datas, binaries, hidden = collect_all("openslide_bin")
analysis = Analysis(
    [str(root / "packaging" / "launcher.py")],
    pathex=[str(root)],
    datas=[
        *datas,
        *copy_metadata("vicinity-desktop"),
        (str(root / "resources"), "vicinity_desktop/resources"),
        (str(root / "models" / "starter.safetensors"), "vicinity_desktop/models"),
        (str(root / "models" / "README.md"), "vicinity_desktop/models"),
    ],
    # torchvision loads its operators by path.
    binaries=[*binaries, *collect_dynamic_libs("torchvision", search_patterns=["*.so", "*.pyd", "*.dll", "*.dylib"])],
    hiddenimports=[*hidden, *collect_submodules("imagecodecs"), "matplotlib.backends.backend_agg"],
    excludes=["dask", "distributed", "hypothesis", "mypy", "pytest", "tkinter", "triton"],
    hooksconfig={"matplotlib": {"backends": "Agg"}},
)
# A Python from conda brings its own libraries, and cannot run with the system's older ones of the same name.
own = {path.name: str(path) for path in Path(sys.base_prefix, sys.platlibdir).glob("*.so.*")}
analysis.binaries = [
    (name, own.get(name, source) if kind == "BINARY" else source, kind) for name, source, kind in analysis.binaries
]
archive = PYZ(analysis.pure)
# Windows has programs with a console and programs without, and none that is both.
programs = {"Vicinity": False, "vicinity-cli": True} if sys.platform == "win32" else {"vicinity": sys.platform == "linux"}
executables = [
    EXE(archive, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=icon)
    for name, console in programs.items()
]
folder = COLLECT(*executables, analysis.binaries, analysis.datas, name="Vicinity")
if sys.platform == "darwin":
    slides = {
        "CFBundleTypeName": "Whole-slide image",
        "CFBundleTypeRole": "Viewer",
        "CFBundleTypeExtensions": [suffix[1:] for suffix in SCANNER_SUFFIXES],
        "LSHandlerRank": "Alternate",
    }
    BUNDLE(
        folder,
        name="Vicinity.app",
        icon=icon,
        bundle_identifier="org.vicinity.desktop",
        version=version("vicinity-desktop"),
        info_plist={"NSHighResolutionCapable": True, "CFBundleDocumentTypes": [slides]},
    )
