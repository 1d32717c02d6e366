"""One slide, read at any scale, in QuPath's frame: level-0 pixels from the corner of the scanned area."""

import io
import math
import os
import threading
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageCms

from vicinity_desktop.errors import DamagedPixelsError, MissingResolutionError, SlideError
from vicinity_desktop.slides.formats import fingerprint, open_source
from vicinity_desktop.slides.source import Box, Pixels

PLAUSIBLE_MPP = (0.05, 10.0)
"""From a 100× objective to a 1× one. Printers' and screens' dots per inch lie far outside."""
STATED_MPP = (0.01, 100.0)
"""What a person may state."""

_LEVEL_TOLERANCE = 1.01
_LARGEST_READ_PIXELS = 1 << 24
_SMALLEST_GAP_PX, _MOST_GAPS_A_READ = 96, 4000


class Slide:
    """Any thread may read. `close` waits for the reads under way."""

    def __init__(self, path: Path | str, *, mpp: float | None = None) -> None:
        self.path = Path(path)
        self._stated_mpp: float | None = None
        if mpp is not None:
            self.state_mpp(mpp)
        self._source, self.metadata = open_source(self.path)
        x, y, self.width_px, self.height_px = self.metadata.bounds_px
        self.offset_px = (x, y)
        self._to_srgb = _srgb_transform(self.metadata.icc_profile)
        self._idle = threading.Condition()
        self._readers = 0
        self._closed = False

    @cached_property
    def fingerprint(self) -> str:
        try:
            return fingerprint(self.path, self.metadata)
        except OSError as error:
            raise SlideError(
                f"{self.path}: cannot be read ({error.strerror}). Check that its drive is connected."
            ) from error

    @property
    def downsamples(self) -> list[float]:
        return [(across + down) / 2 for across, down in self._source.downsamples]

    @property
    def file_mpp(self) -> float | None:
        """The file's own resolution, if it is plausible and the pixels are square."""
        if self.metadata.mpp_xy is None:
            return None
        across, down = self.metadata.mpp_xy
        plausible = PLAUSIBLE_MPP[0] <= across <= PLAUSIBLE_MPP[1] and math.isclose(across, down, rel_tol=0.05)
        return (across + down) / 2 if plausible else None

    @property
    def mpp(self) -> float | None:
        return self._stated_mpp or self.file_mpp

    def state_mpp(self, mpp: float) -> None:
        if not STATED_MPP[0] <= mpp <= STATED_MPP[1]:
            raise SlideError(f"{self.path}: {mpp:g} µm/px is not a slide's resolution. 20× is about 0.5, 40× 0.25.")
        self._stated_mpp = mpp

    @property
    def why_no_mpp(self) -> str:
        if self.metadata.mpp_xy is None:
            return "the file does not state its resolution"
        return "the resolution in the file, {:.4g} × {:.4g} µm/px, is not plausible".format(*self.metadata.mpp_xy)

    def require_mpp(self) -> float:
        if self.mpp is None:
            raise MissingResolutionError(
                f"{self.path}: {self.why_no_mpp}. Give it with --mpp (about 0.5 for a 20× scan, 0.25 for 40×)."
            )
        return self.mpp

    def size_at(self, downsample: float) -> tuple[int, int]:
        """Width and height of the whole slide at a scale."""
        return max(1, round(self.width_px / downsample)), max(1, round(self.height_px / downsample))

    def read(
        self, x: int, y: int, width: int, height: int, *, downsample: float = 1, gaps: list[Box] | None = None
    ) -> Pixels:
        """sRGB pixels of a rectangle of the slide as scaled down by `downsample`, in that scale's coordinates.

        Pixel (i, j) covers level-0 pixels from (i, j) × downsample, whichever rectangle it is read in.
        Outside the slide is background. Given `gaps`, so is a damaged part, whose level-0 bounds are added to them.
        """
        full_width, full_height = self.size_at(downsample)
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, full_width), min(y + height, full_height)
        if (right - left, bottom - top) == (width, height):
            return self._read_around_damage(x, y, width, height, downsample, gaps)
        pixels = np.full((height, width, 3), self.metadata.background, np.uint8)
        if left < right and top < bottom:
            inside = self._read_around_damage(left, top, right - left, bottom - top, downsample, gaps)
            pixels[top - y : bottom - y, left - x : right - x] = inside
        return pixels

    def thumbnail(self, longest_px: int) -> Pixels:
        downsample = max(self.width_px, self.height_px) / longest_px
        return self.read(0, 0, *self.size_at(downsample), downsample=downsample, gaps=[])

    def _read_around_damage(
        self, x: int, y: int, width: int, height: int, downsample: float, gaps: list[Box] | None
    ) -> Pixels:
        if gaps is None:
            return self._guarded_read(x, y, width, height, downsample, self._level_for(downsample))
        pixels, found = np.empty((height, width, 3), np.uint8), list[Box]()
        parts = [((x, y, width, height), self._level_for(downsample))]
        while parts:
            (left, top, across, down), level = part = parts.pop()
            place = pixels[top - y : top - y + down, left - x : left - x + across]
            try:
                read = self._guarded_read(*part[0], downsample, level)
                if read.shape == pixels.shape:
                    return read
                place[:] = read
            except DamagedPixelsError:
                if max(across, down) > max(1, _SMALLEST_GAP_PX * self.downsamples[level] / downsample):
                    parts += [(half, level) for half in _halves(*part[0])]
                elif level:  # a finer level may be whole here
                    parts.append((part[0], level - 1))
                elif len(found) < _MOST_GAPS_A_READ:
                    place[:] = self.metadata.background
                    found.append(
                        (left * downsample, top * downsample, (left + across) * downsample, (top + down) * downsample)
                    )
                else:
                    raise
        gaps += found
        return pixels

    def _level_for(self, downsample: float) -> int:
        return max(
            (i for i, factor in enumerate(self.downsamples) if factor <= downsample * _LEVEL_TOLERANCE), default=0
        )

    def _guarded_read(self, x: int, y: int, width: int, height: int, downsample: float, level: int) -> Pixels:
        with self._idle:
            self._readers += 1
        try:
            return np.ascontiguousarray(self._resample(x, y, width, height, downsample, level))
        except Exception as error:  # each decoder has errors of its own
            lost = (
                self._closed or isinstance(error, OSError | EOFError | MemoryError) or not os.access(self.path, os.R_OK)
            )
            raise (SlideError if lost else DamagedPixelsError)(
                f"{self.path}: the pixels near x={x * downsample:.0f}, y={y * downsample:.0f} cannot be read "
                f"({error}). Check that its drive is connected, or copy it again from its source."
            ) from error
        finally:
            with self._idle:
                self._readers -= 1
                self._idle.notify_all()

    def _resample(self, x: int, y: int, width: int, height: int, downsample: float, level: int) -> Pixels:
        if self._closed:
            raise ValueError("the slide was closed")
        level_x, level_y = self._source.downsamples[level]
        step = downsample / level_x
        if width * height * step**2 > _LARGEST_READ_PIXELS and max(width, height) > 1:
            halves = [self._resample(*half, downsample, level) for half in _halves(x, y, width, height)]
            return np.concatenate(halves, axis=int(width > height))

        box = np.array([x, y, x + width, y + height], float) * downsample + np.tile(self.offset_px, 2)
        box /= (level_x, level_y) * 2
        aligned = step == 1 and bool((box == box.round()).all())
        # Lanczos keeps detail at small steps. At larger ones Hamming is as sharp, at a third of the cost.
        kernel, support = (Image.Resampling.LANCZOS, 3) if step < 1.5 else (Image.Resampling.HAMMING, 1)
        margin = 0 if aligned else math.ceil(support * max(step, 1))
        left, top = (math.floor(edge) - margin for edge in box[:2])
        right, bottom = (math.ceil(edge) + margin for edge in box[2:])
        pixels = self._read_level(level, left, top, right, bottom)
        if aligned and self._to_srgb is None:
            return pixels
        image = Image.fromarray(pixels)
        if not aligned:
            image = image.resize((width, height), kernel, box=tuple(box - (left, top) * 2))
        return np.asarray(self._to_srgb.apply(image) if self._to_srgb else image)

    def _read_level(self, level: int, left: int, top: int, right: int, bottom: int) -> Pixels:
        """Past the level's edge its last pixels repeat, so that resampling draws no frame."""
        width, height = self._source.level_sizes[level]
        x0, y0 = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
        x1, y1 = max(min(right, width), x0 + 1), max(min(bottom, height), y0 + 1)
        pixels = self._source.read(level, x0, y0, x1 - x0, y1 - y0)
        if (x0, y0, x1, y1) == (left, top, right, bottom):
            return pixels
        rows, cols = np.arange(top, bottom) - y0, np.arange(left, right) - x0
        return pixels.take(rows, axis=0, mode="clip").take(cols, axis=1, mode="clip")

    def close(self) -> None:
        with self._idle:
            was_open, self._closed = not self._closed, True
            self._idle.wait_for(lambda: not self._readers)
        if was_open:
            self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def describe_gaps(slide: Slide, gaps: list[Box]) -> str:
    return (
        f"{slide.path}: the pixels near x={gaps[0][0]:.0f}, y={gaps[0][1]:.0f} are damaged and cannot be read. "
        "Damaged parts are left blank, and get no outlines. Copy the slide again from its source."
    )


def _halves(x: int, y: int, width: int, height: int) -> list[tuple[int, int, int, int]]:
    if width > height:
        return [(x, y, width // 2, height), (x + width // 2, y, width - width // 2, height)]
    return [(x, y, width, height // 2), (x, y + height // 2, width, height - height // 2)]


def _srgb_transform(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except OSError, ImageCms.PyCMSError:  # a grey or unreadable profile says nothing about RGB
        return None
