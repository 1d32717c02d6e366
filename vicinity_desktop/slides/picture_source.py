"""PNG and JPEG, held in memory."""

from pathlib import Path

import numpy as np
from PIL import Image

from vicinity_desktop.slides.source import WHITE, Metadata, Pixels, over_background, size_ratios, to_8_bits

Image.MAX_IMAGE_PIXELS = 1 << 30  # Pillow's own limit is below the size of exported slide regions


class PictureSource:
    def __init__(self, path: Path) -> None:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            dpi = image.info.get("dpi")
            self.metadata = Metadata(
                format=str(image.format).lower(),
                bounds_px=(0, 0, *image.size),
                mpp_xy=(25400 / float(dpi[0]), 25400 / float(dpi[1])) if dpi and all(dpi) else None,
                icc_profile=image.info.get("icc_profile"),
            )
            levels = [_opaque_rgb(image)]
        while max(levels[-1].size) > 4096:
            width, height = levels[-1].size
            levels.append(levels[-1].resize((-(-width // 4), -(-height // 4)), Image.Resampling.HAMMING))
        self.level_sizes = [level.size for level in levels]
        self.downsamples = size_ratios(self.level_sizes)
        self._levels = [np.asarray(level) for level in levels]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._levels[level][y : y + height, x : x + width]

    def close(self) -> None:
        self._levels.clear()


def _opaque_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        deep = np.asarray(image)
        return Image.fromarray(to_8_bits(deep, deep.max())).convert("RGB")
    if image.has_transparency_data:
        return Image.fromarray(over_background(np.asarray(image.convert("RGBA")), WHITE))
    return image.convert("RGB")
