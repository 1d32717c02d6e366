"""Scanner formats, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide

from vicinity_desktop.slides.source import Metadata, Pixels, over_background

_LARGEST_READ_PX = 4096  # OpenSlide splits larger reads itself, and truncates their origins


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle = openslide.OpenSlide(path)
        self.level_sizes = self._handle.level_dimensions
        self.downsamples = [(factor, factor) for factor in self._handle.level_downsamples]
        self.metadata = _metadata(self._handle)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        factor = self.downsamples[level][0]
        pixels = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, _LARGEST_READ_PX):
            for left in range(0, width, _LARGEST_READ_PX):
                part = pixels[top : top + _LARGEST_READ_PX, left : left + _LARGEST_READ_PX]
                origin = round((x + left) * factor), round((y + top) * factor)
                try:
                    rgba = self._handle.read_region(origin, level, (part.shape[1], part.shape[0]))
                except openslide.OpenSlideError:
                    # One failed read poisons a handle for good. The old one closes when its last reader lets go.
                    self._handle = openslide.OpenSlide(self._path)
                    raise
                part[:] = over_background(np.asarray(rgba), self.metadata.background)
        return pixels

    def close(self) -> None:
        self._handle.close()


def _metadata(handle: openslide.OpenSlide) -> Metadata:
    prefix = "openslide."
    stated = {key.removeprefix(prefix): value for key, value in handle.properties.items() if key.startswith(prefix)}
    bounds = [stated.get(f"bounds-{side}") for side in ("x", "y", "width", "height")]
    x, y, width, height = (int(side) for side in bounds if side) if all(bounds) else (0, 0, *handle.dimensions)
    mpp = [float(stated[axis]) for axis in ("mpp-x", "mpp-y") if axis in stated]
    red, green, blue = bytes.fromhex(stated.get("background-color", "ffffff"))
    return Metadata(
        format=stated["vendor"],
        bounds_px=(x, y, width, height),
        mpp_xy=(mpp[0], mpp[-1]) if mpp else None,
        objective_power=float(stated.get("objective-power", 0)) or None,
        background=(red, green, blue),
        icc_profile=handle.color_profile.tobytes() if handle.color_profile else None,
        content_hash=stated.get("quickhash-1", ""),
    )
