"""The small interface behind which every file format sits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""Height × width × RGB."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""
Color = tuple[int, int, int]
WHITE: Color = (255, 255, 255)


@dataclass(frozen=True)
class Metadata:
    """What a file says of itself, unchecked."""

    format: str
    bounds_px: tuple[int, int, int, int]
    """x, y, width and height of the scanned area, in the file's level-0 pixels."""
    mpp_xy: tuple[float, float] | None = None
    objective_power: float | None = None
    background: Color = WHITE
    icc_profile: bytes | None = None
    content_hash: str = ""
    """Tells apart slides whose pixels lie in other files than the one opened."""


class PixelSource(Protocol):
    """The stored pyramid. Any thread may call `read`."""

    @property
    def level_sizes(self) -> Sequence[tuple[int, int]]:
        """Width and height of each level, largest first."""

    @property
    def downsamples(self) -> Sequence[tuple[float, float]]:
        """Level-0 pixels to one pixel of each level, across and down."""

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        """Opaque pixels of a rectangle that lies inside the level, in the level's own coordinates."""

    def close(self) -> None: ...


def size_ratios(level_sizes: Sequence[tuple[int, int]]) -> list[tuple[float, float]]:
    """Downsamples of levels that each span the whole image."""
    full_width, full_height = level_sizes[0]
    return [(full_width / width, full_height / height) for width, height in level_sizes]


def over_background(rgba: Pixels, background: Color) -> Pixels:
    """Composite straight RGBA: unscanned areas are transparent, not black."""
    if rgba[..., 3].min() == 255:
        return rgba[..., :3]
    alpha = rgba[..., 3:].astype(np.uint16)
    blended = rgba[..., :3] * alpha + np.array(background, np.uint16) * (255 - alpha)
    return np.asarray((blended + 127) // 255, np.uint8)


def to_8_bits(values: NDArray[np.generic], brightest: float) -> Pixels:
    """Scale deep pixels by the range they really use, since 12-bit cameras fill 16-bit files."""
    full_scale = 1.0 if brightest <= 1 else 2 ** max(8, int(brightest).bit_length()) - 1
    return np.asarray(np.clip(values.astype(np.float32) * (255 / full_scale) + 0.5, 0, 255), np.uint8)
