"""Large slides and annotations for the benchmarks, made from tissue of any size."""

import platform
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import shapely
import tifffile

from vicinity_desktop.annotations.classes import class_sets
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.annotations.draft import Draft
from vicinity_desktop.annotations.pieces import cut
from vicinity_desktop.annotations.regions import Identity, State, new_id
from vicinity_desktop.slides.grid import mirrored
from vicinity_desktop.slides.sample import sample_slide
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.workers import usable_cores

TILE = 256
PERIOD = 8192
"""The tissue repeats at this distance, so that few tiles have to be compressed."""
GLASS = 243
Layout = Callable[[float, float], bool]
"""Whether there is tissue at a point, given as shares of the slide's width and height."""


def everywhere(x: float, y: float) -> bool:
    return True


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in cpuinfo.read_text().splitlines() if line.startswith("model name")]
        if cpuinfo.exists()
        else []
    )
    return f"{names[0] if names else platform.processor()}, {usable_cores()} cores"


def texture(source: Path | None, mpp: float) -> np.ndarray:
    """One period of tissue, mirrored outward from the middle of a slide, or of the synthetic sample."""
    with Slide(source or sample_slide()) as slide:
        downsample = mpp / (slide.mpp or 0.5)
        width, height = slide.size_at(downsample)
        size = (
            min(PERIOD // 2, int(width * (1 if source else 0.6))),
            min(PERIOD // 2, int(height * (1 if source else 0.6))),
        )
        pixels = slide.read((width - size[0]) // 2, (height - size[1]) // 2, *size, downsample=downsample)
    half = mirrored(np.arange(PERIOD), PERIOD // 2)
    return pixels[mirrored(half, size[1])][:, mirrored(half, size[0])]


def write_slide(
    path: Path,
    size: tuple[int, int],
    *,
    source: Path | None = None,
    mpp: float = 0.5,
    steps: tuple[int, ...] = (1, 4, 16, 64),
    layout: Layout = everywhere,
    codec: str = "jpeg",
) -> Path:
    """A tiled pyramid. A size that the steps do not divide gives levels whose downsample is not whole."""
    if path.exists():
        return path
    tissue = texture(source, mpp)

    def encode(pixels: np.ndarray) -> bytes:
        pixels = np.ascontiguousarray(pixels)
        return bytes(
            imagecodecs.jpeg8_encode(pixels, level=75)
            if codec == "jpeg"
            else imagecodecs.jpeg2k_encode(pixels, level=38, codecformat="j2k")
        )

    def tiles(step: int, width: int, height: int) -> Iterator[bytes]:
        period = cv2.resize(tissue, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
        cells = max(1, TILE * step // 512)  # the layout is sampled every 512 px of level 0 or finer
        known: dict[object, bytes] = {}
        for y in range(0, height, TILE):
            for x in range(0, width, TILE):
                starts = [[(origin * step + each * 512) // 512 * 512 for each in range(cells)] for origin in (x, y)]
                filled = np.array(
                    [[layout(across / size[0], down / size[1]) for across in starts[0]] for down in starts[1]]
                )
                key = x % len(period), y % len(period), filled.tobytes()
                if key not in known:
                    pixels = period.take(range(y, y + TILE), 0, mode="wrap").take(range(x, x + TILE), 1, mode="wrap")
                    pixels[~filled.repeat(TILE // cells, 0).repeat(TILE // cells, 1)] = GLASS
                    known[key] = encode(pixels)
                yield known[key]

    partial = path.with_suffix(".partial")
    with tifffile.TiffWriter(partial, bigtiff=True) as tiff:
        for step in steps:
            width, height = size[0] // step, size[1] // step
            tiff.write(
                tiles(step, width, height),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression=codec,
                resolution=(1e4 / mpp / step,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                metadata=None,
            )
    return partial.replace(path)


def annotate(document: Document, side_px: int) -> shapely.Geometry:
    """10,000 regions and a million vertices, of which one region has 100,000. Returns that region."""
    rng, classes = np.random.default_rng(0), next(iter(class_sets().values()))

    def blob(x: float, y: float, radius: float, vertices: int) -> shapely.Polygon:
        angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
        waves = sum(
            np.sin(turns * angles + rng.uniform(0, 7)) * 0.25 / turns
            for turns in (3, 5, 11, 41, 301, 2001)
            if turns < vertices / 6
        )
        return shapely.Polygon(
            (np.column_stack([np.cos(angles), np.sin(angles)]) * (radius * (1 + waves))[:, None] + (x, y)).round(1)
        )

    giant, spacing = blob(side_px / 2, side_px / 2, 0.2 * side_px, 100_000), side_px / 112
    spots = [
        (x, y)
        for y in np.arange(0.5, 112) * spacing
        for x in np.arange(0.5, 112) * spacing
        if np.hypot(x - side_px / 2, y - side_px / 2) > 0.25 * side_px
    ]
    regions = [(Identity(id=new_id(), state=State.DRAWN, class_name=classes[0].name), cut(giant))]
    for number, spot in enumerate(spots[:9999]):
        state = State.PROPOSED if number % 4 else State.ACCEPTED
        regions.append(
            (
                Identity(id=new_id(), state=state, class_name=classes[rng.integers(len(classes))].name),
                cut(blob(*spot, 0.38 * spacing, 90)),
            )
        )

    def add(draft: Draft) -> None:
        draft.add_classes(classes)
        draft.add_new(regions)

    document.edit(None, add)
    return giant
