"""TIFF of every layout, decoded tile by tile: no interpolation, and several times OpenSlide's speed."""

import threading
from pathlib import Path
from typing import Any

import cachetools
import numpy as np
import tifffile
from defusedxml import ElementTree
from numpy.typing import NDArray

from vicinity_desktop.slides.source import WHITE, Color, Metadata, Pixels, over_background, size_ratios, to_8_bits

_UM_PER_TIFF_UNIT = {2: 25400.0, 3: 10000.0, 4: 1000.0, 5: 1.0}
_UM_PER_OME_UNIT = {"µm": 1.0, "μm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_UM_PER_IMAGEJ_UNIT = _UM_PER_OME_UNIT | {"micron": 1.0, "microns": 1.0, "\\u00B5m": 1.0}
_APERIO_YCBCR_JPEG2000 = 33003


class TiffSource:
    """`level_sizes`, where given, picks the pages that OpenSlide takes for the pyramid."""

    def __init__(
        self, path: Path, *, level_sizes: tuple[tuple[int, int], ...] | None = None, background: Color = WHITE
    ) -> None:
        self._file = tifffile.TiffFile(path)
        try:
            self._levels = self._levels_of_size(level_sizes) if level_sizes else self._largest_series()
        except BaseException:
            self._file.close()
            raise
        self._background = background
        self._lock = threading.Lock()
        self.level_sizes = [(pages[0].keyframe.imagewidth, pages[0].keyframe.imagelength) for pages in self._levels]
        self.downsamples = size_ratios(self.level_sizes)
        first = self._levels[0][0].keyframe
        # A strip spans the image, so many reads share it.
        budget = 64 << 20 if first.is_tiled else max(512 << 20, 8 * first.rowsperstrip * first.imagewidth)
        self._tiles: cachetools.LRUCache[tuple[int, int, int], Pixels] = cachetools.LRUCache(budget, lambda t: t.nbytes)
        self._brightest = 255.0 if first.dtype == np.uint8 else self._sample_brightest()

    def _levels_of_size(self, sizes: tuple[tuple[int, int], ...]) -> list[list[Any]]:
        tiled = [page for page in (each.aspage() for each in self._file.pages) if page.is_tiled]
        by_size = {(page.imagewidth, page.imagelength): page for page in reversed(tiled)}
        return [[by_size[size]] for size in sizes]

    def _largest_series(self) -> list[list[Any]]:
        series = max(self._file.series, key=lambda s: s.keyframe.imagewidth * s.keyframe.imagelength)
        sizes = series.sizes
        channel_pages = min(3, sizes.get("channel", 1)) if series.keyframe.samplesperpixel == 1 else 1
        axes = list(sizes)
        later = [sizes[axis] for axis in axes[axes.index("channel") + 1 : -2]] if channel_pages > 1 else []
        step = int(np.prod(later))
        return [[level.pages[channel * step] for channel in range(channel_pages)] for level in series.levels]

    @property
    def gives_rgb(self) -> bool:
        """False where the decoder would hand back YCbCr as it is."""
        return all(pages[0].keyframe.compression != _APERIO_YCBCR_JPEG2000 for pages in self._levels)

    def describe(self) -> Metadata:
        page = self._levels[0][0].keyframe
        return Metadata(
            format="ome-tiff" if self._file.is_ome else "tiff",
            bounds_px=(0, 0, *self.level_sizes[0]),
            mpp_xy=self._ome_mpp(page.imagewidth) or self._tag_mpp(page),
            icc_profile=page.iccprofile,
        )

    def _ome_mpp(self, width: int) -> tuple[float, float] | None:
        if not self._file.ome_metadata:
            return None
        for pixels in ElementTree.fromstring(self._file.ome_metadata).iterfind(".//{*}Pixels"):
            if pixels.get("SizeX") == str(width) and pixels.get("PhysicalSizeX"):
                across, down = (
                    float(pixels.get(key, pixels.get("PhysicalSizeX")))
                    * _UM_PER_OME_UNIT.get(pixels.get(f"{key}Unit", "µm"), 0)
                    for key in ("PhysicalSizeX", "PhysicalSizeY")
                )
                return across, down
        return None

    def _tag_mpp(self, page: Any) -> tuple[float, float] | None:
        imagej_unit = (self._file.imagej_metadata or {}).get("unit", "")
        unit_um = _UM_PER_IMAGEJ_UNIT.get(imagej_unit) or _UM_PER_TIFF_UNIT.get(page.resolutionunit)
        if unit_um is None or "XResolution" not in page.tags or not all(page.resolution):
            return None
        return unit_um / page.resolution[0], unit_um / page.resolution[1]

    def _grid(self, level: int) -> tuple[int, int, int, int]:
        """Width and height of a tile or strip, and how many there are across and down."""
        page = self._levels[level][0].keyframe
        width, height = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        return width, height, -(-page.imagewidth // width), -(-page.imagelength // height)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        tile_width, tile_height, _, _ = self._grid(level)
        pixels = np.empty((height, width, 3), np.uint8)
        for row in range(y // tile_height, (y + height - 1) // tile_height + 1):
            for col in range(x // tile_width, (x + width - 1) // tile_width + 1):
                left, top = col * tile_width - x, row * tile_height - y
                part = self._tile(level, col, row)[max(0, -top) : height - top, max(0, -left) : width - left]
                left, top = max(0, left), max(0, top)
                pixels[top : top + part.shape[0], left : left + part.shape[1]] = part
        return pixels

    def _tile(self, level: int, col: int, row: int) -> Pixels:
        with self._lock:
            tile = self._tiles.get((level, col, row))
        if tile is None:
            samples = self._decode(level, col, row)
            if samples is None:
                width, height, _, _ = self._grid(level)
                return np.broadcast_to(np.array(self._background, np.uint8), (height, width, 3))
            tile = self._to_rgb(samples, self._levels[level][0].keyframe)
            with self._lock:
                self._tiles[level, col, row] = tile
        return tile

    def _decode(self, level: int, col: int, row: int) -> NDArray[Any] | None:
        """Height × width × samples of one tile, or None if the scanner left it out."""
        _, _, across, down = self._grid(level)
        planes = []
        for page in self._levels[level]:
            for index in range(row * across + col, len(page.dataoffsets), across * down):
                if not page.databytecounts[index]:
                    return None
                with self._lock:
                    self._file.filehandle.seek(page.dataoffsets[index])
                    data = self._file.filehandle.read(page.databytecounts[index])
                if len(data) < page.databytecounts[index]:
                    raise EOFError("the file is cut short")
                planes.append(page.keyframe.decode(data, index, jpegtables=page.jpegtables)[0][0])
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)

    def _sample_brightest(self) -> float:
        level = len(self._levels) - 1
        _, _, across, down = self._grid(level)
        tiles = (self._decode(level, across * step // 8, down * step // 8) for step in range(8))
        return max((float(tile.max()) for tile in tiles if tile is not None), default=255.0)

    def _to_rgb(self, samples: NDArray[Any], page: Any) -> Pixels:
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            return to_8_bits(page.colormap.T[samples[..., 0]], page.colormap.max())
        if samples.dtype != np.uint8:
            samples = to_8_bits(samples, self._brightest)
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            samples = 255 - samples
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED and samples.shape[-1] >= 4:
            return np.asarray((255 - samples[..., :3]) * (1 - samples[..., 3:4] / 255), np.uint8)
        if samples.shape[-1] < 3:
            return np.repeat(samples[..., :1], 3, axis=-1)
        if samples.shape[-1] == 4 and any(page.extrasamples):
            return over_background(samples, self._background)
        return samples[..., :3]

    def close(self) -> None:
        self._file.close()
        self._tiles.clear()
