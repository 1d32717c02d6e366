"""Which files are slides, which source reads each, and how a slide is known by its content."""

import hashlib
from pathlib import Path

import openslide

from vicinity_desktop.errors import SlideError
from vicinity_desktop.slides.openslide_source import OpenSlideSource
from vicinity_desktop.slides.picture_source import PictureSource
from vicinity_desktop.slides.source import Metadata, PixelSource
from vicinity_desktop.slides.tiff_source import TiffSource

SCANNER_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs", ".qptiff")
SLIDE_SUFFIXES = (*SCANNER_SUFFIXES, ".dcm", ".tif", ".tiff", ".btf", ".tf8", ".png", ".jpg", ".jpeg")
# Vendors whose pyramid is ordinary TIFF pages. OpenSlide would interpolate their levels at fractional origins.
_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
_SAMPLES, _SAMPLE_BYTES = 256, 1 << 16


def slides_in(folder: Path) -> list[Path]:
    """The slides directly inside a folder, by name."""
    found = (p for p in folder.iterdir() if p.suffix.lower() in SLIDE_SUFFIXES and not p.name.startswith("."))
    return sorted((path for path in found if path.is_file()), key=lambda path: path.name.casefold())


def slide_stem(path: Path) -> str:
    """The name without its extension, where `.ome.tif` is one extension."""
    return path.stem[:-4] if path.stem.lower().endswith(".ome") else path.stem


def open_source(path: Path) -> tuple[PixelSource, Metadata]:
    if not path.is_file():
        cause = "this is a folder" if path.is_dir() else "there is no such file"
        raise SlideError(f"{path}: {cause}. Check the name, and that its drive is connected.")
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").is_file():
        raise SlideError(f"{path}: its data folder is missing. Copy the folder '{path.stem}' beside it.")
    try:
        return _open(path)
    except PermissionError as error:
        raise SlideError(f"{path}: you may not read this file. Ask its owner for access.") from error
    except Exception as error:  # each decoder has errors of its own
        raise SlideError(
            f"{path}: not a slide that Vicinity reads, or damaged ({error}). "
            "Copy it again from its source, or convert it to OME-TIFF."
        ) from error


def _open(path: Path) -> tuple[PixelSource, Metadata]:
    with path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise ValueError("the file is empty")
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor not in (None, "generic-tiff"):
        return _open_scanned(path)
    if start[:2] not in (b"II", b"MM"):
        picture = PictureSource(path)
        return picture, picture.metadata
    tiff = TiffSource(path)
    metadata = tiff.describe()
    if vendor is None or metadata.format == "ome-tiff":
        return tiff, metadata
    try:
        scanned = _open_scanned(path)
    except openslide.OpenSlideError:  # a codec or a bit depth that only tifffile knows
        return tiff, metadata
    tiff.close()
    return scanned


def _open_scanned(path: Path) -> tuple[PixelSource, Metadata]:
    source = OpenSlideSource(path)
    if source.metadata.format in _PLAIN_TIFF_VENDORS:
        tiff = TiffSource(path, level_sizes=source.level_sizes, background=source.metadata.background)
        if tiff.gives_rgb:
            source.close()
            return tiff, source.metadata
        tiff.close()
    return source, source.metadata


def fingerprint(path: Path, metadata: Metadata) -> str:
    """Names a slide by its content. Annotations are found by it, so it must never change.

    It covers all of a file up to 64 MiB, and of a larger one its size and 16 MiB spread from end to end.
    """
    digest = hashlib.sha256()
    if metadata.format in ("mirax", "hamamatsu", "dicom"):
        digest.update(metadata.content_hash.encode())
    if metadata.format != "dicom" or not metadata.content_hash:  # any file of a DICOM series opens the same slide
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            if size <= 64 << 20:
                digest.update(file.read())
            else:
                for sample in range(_SAMPLES):
                    file.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
                    digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]
