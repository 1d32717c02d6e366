"""A synthetic slide that looks like H&E tissue, for trying Vicinity offline. No model is ever trained on it."""

import io
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from vicinity_desktop.files import cache_folder, write_atomically
from vicinity_desktop.slides.source import Pixels

KINDS = ("Glass", "Stroma", "Tumor", "Immune cells", "Necrosis", "Normal epithelium", "Adipose")
MPP = 1.0
WIDTH, HEIGHT = 3584, 2560

_VERSION = 1
_GLASS, _STROMA, _TUMOR, _IMMUNE, _NECROSIS, _NORMAL, _ADIPOSE = range(len(KINDS))
# Kind, then centre and semi-axes as shares of the slide. Later ones lie on top.
_LAYOUT = (
    (_STROMA, 0.5, 0.49, 0.45, 0.41),
    (_ADIPOSE, 0.8, 0.7, 0.17, 0.22),
    (_NORMAL, 0.68, 0.17, 0.24, 0.16),
    (_TUMOR, 0.3, 0.5, 0.17, 0.24),
    (_TUMOR, 0.52, 0.74, 0.05, 0.06),
    (_NECROSIS, 0.28, 0.52, 0.065, 0.09),
    (_IMMUNE, 0.59, 0.5, 0.055, 0.08),
    (_IMMUNE, 0.8, 0.41, 0.035, 0.045),
)
_HAEMATOXYLIN, _EOSIN = (0.72, 0.95, 0.42), (0.12, 0.72, 0.27)

Plane = NDArray[np.floating]


def sample_slide() -> Path:
    """The sample's file, made on first use."""
    path = cache_folder() / f"sample-{_VERSION}" / "synthetic-sample.tif"
    if not path.exists():
        pixels, file = paint_sample()[0], io.BytesIO()
        with tifffile.TiffWriter(file) as tiff:
            for step in (1, 4):
                level = cv2.resize(pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
                tiff.write(
                    level,
                    tile=(256, 256),
                    compression="jpeg",
                    compressionargs={"level": 92},
                    resolution=(1e4 / MPP / step,) * 2,
                    resolutionunit="CENTIMETER",
                    subfiletype=int(step > 1),
                    description="Synthetic sample made by Vicinity. Not real tissue.",
                    metadata=None,
                )
        write_atomically(path, file.getvalue(), overwrite=True)
    return path


def paint_sample() -> tuple[Pixels, NDArray[np.uint8]]:
    """The sample's pixels, and the index in `KINDS` that each was painted as."""
    painter = _Painter()
    painter.stroma()
    painter.tumor()
    painter.immune_cells()
    painter.necrosis()
    painter.crypts()
    painter.fat()
    return painter.develop(), painter.kinds


class _Painter:
    """Paints the amounts of haematoxylin and eosin, one kind of tissue at a time. Lengths are in µm."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(7)
        self.grain = self.noise(1.6)
        self.kinds = self._layout()
        self.haematoxylin, self.eosin = np.zeros((2, HEIGHT, WIDTH), np.float32)
        self.nuclei = np.zeros((HEIGHT, WIDTH), np.uint8)

    def noise(self, size: float) -> Plane:
        coarse = self.rng.standard_normal((int(HEIGHT / size) + 2, int(WIDTH / size) + 2), np.float32)
        return np.asarray(cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC), np.float32)

    def _layout(self) -> NDArray[np.uint8]:
        shapes = []
        for layers in (_LAYOUT, _LAYOUT[:1]):
            shapes.append(np.zeros((HEIGHT, WIDTH), np.uint8))
            for kind, *shares in layers:
                x, y, a, b = (np.array(shares) * (WIDTH, HEIGHT, WIDTH, HEIGHT)).astype(int).tolist()
                cv2.ellipse(shapes[-1], (x, y), (a, b), 0, 0, 360, (kind,), -1)
        rows, cols = np.indices((HEIGHT, WIDTH), np.float32)
        xs, ys = (axis + 45 * self.noise(420) + 14 * self.noise(110) for axis in (cols, rows))
        return np.asarray(cv2.remap(shapes[0] * shapes[1], xs, ys, cv2.INTER_NEAREST), np.uint8)

    def points(self, kind: int, spacing: float, jitter: float = 0.35) -> NDArray[np.float64]:
        """x and y of a shaken honeycomb, within one kind of tissue."""
        rows, cols = np.mgrid[: int(HEIGHT / spacing / 0.87) + 1, : int(WIDTH / spacing) + 1].reshape(2, -1)
        points = np.column_stack([cols + rows % 2 / 2, rows * 0.87])
        points = ((points + self.rng.normal(0, jitter, points.shape)) * spacing).clip(0, (WIDTH - 1, HEIGHT - 1))
        return np.asarray(points[self.kinds[points[:, 1].astype(int), points[:, 0].astype(int)] == kind])

    def ovals(
        self,
        plane: NDArray[np.uint8],
        points: NDArray[np.float64],
        axes: tuple[float, float],
        shade: float,
        angles: object = None,
    ) -> None:
        count = len(points)
        sizes = np.exp(self.rng.normal(0, 0.13, (count, 1)) + self.rng.normal(0, 0.07, (count, 2))) * axes
        turns = self.rng.uniform(0, np.pi, count) if angles is None else np.asarray(angles)
        around = np.linspace(0, 2 * np.pi, 10, endpoint=False)
        rims = (sizes[:, :1] * np.cos(around) + 1j * sizes[:, 1:] * np.sin(around)) * np.exp(1j * turns)[:, None]
        outlines = ((np.stack([rims.real, rims.imag], axis=-1) + points[:, None]) * 16).astype(np.int32)
        for outline, value in zip(outlines, (shade * self.rng.uniform(0.7, 1.15, count)).tolist(), strict=True):
            cv2.fillConvexPoly(plane, outline, (value,), cv2.LINE_AA, 4)

    def fill(self, kind: int, haematoxylin: Plane, eosin: Plane) -> None:
        inside = self.kinds == kind
        np.copyto(self.haematoxylin, haematoxylin, where=inside)
        np.copyto(self.eosin, eosin, where=inside)

    def stroma(self) -> None:
        flow = 0.9 * self.noise(500) + 0.25 * self.noise(60)
        fibres = np.full((HEIGHT, WIDTH), 90, np.uint8)
        starts = self.points(_STROMA, 9)
        steps = [starts]
        for _ in range(6):
            x, y = steps[-1].clip(0, (WIDTH - 1, HEIGHT - 1)).astype(int).T
            angle = flow[y, x] + self.rng.normal(0, 0.2, len(x))
            steps.append(steps[-1] + 7 * np.column_stack([np.cos(angle), np.sin(angle)]))
        lines = (np.stack(steps, axis=1) * 16).astype(np.int32)
        for batch in np.array_split(self.rng.permutation(lines), 40):
            cv2.polylines(fibres, list(batch), False, (self.rng.uniform(20, 175),), 1, cv2.LINE_AA, 4)
        collagen = fibres.astype(np.float32) / 100
        self.fill(_STROMA, 0.1 * collagen + 0.02 * self.grain, collagen * (0.8 + 0.08 * self.noise(40)))
        cells = self.points(_STROMA, 26, 0.6)
        self.ovals(self.nuclei, cells, (6.5, 1.3), 130, flow[cells[:, 1].astype(int), cells[:, 0].astype(int)])

    def tumor(self) -> None:
        mottle = self.noise(5)
        self.fill(_TUMOR, 0.28 + 0.06 * mottle + 0.04 * self.grain, 0.66 + 0.13 * mottle)
        cells, swirl = self.points(_TUMOR, 14.5, 0.22), self.noise(45)
        angles = 1.5 * swirl[cells[:, 1].astype(int), cells[:, 0].astype(int)] + self.rng.normal(0, 0.4, len(cells))
        self.ovals(self.nuclei, cells, (6.2, 4.4), 95, angles)
        self.ovals(self.nuclei, cells, (4.2, 2.7), 45, angles)  # open chromatin
        self.ovals(self.nuclei, cells[::2], (0.8, 0.8), 170)  # nucleoli

    def immune_cells(self) -> None:
        self.fill(_IMMUNE, 0.16 + 0.05 * self.grain, 0.42 + 0.16 * self.noise(4))
        self.ovals(self.nuclei, self.points(_IMMUNE, 6.6, 0.2), (2.2, 1.9), 190)

    def necrosis(self) -> None:
        crumbs = self.noise(3.5) + 0.8 * self.noise(14)
        self.fill(_NECROSIS, 0.17 + 0.04 * crumbs + 0.04 * self.grain, 0.95 + 0.2 * crumbs + 0.12 * self.grain)
        self.ovals(self.nuclei, self.points(_NECROSIS, 12, 1), (0.8, 0.55), 130)

    def crypts(self) -> None:
        self.fill(_NORMAL, 0.22 + 0.05 * self.grain, 0.75 + 0.22 * self.noise(3))
        self.ovals(self.nuclei, self.points(_NORMAL, 11, 0.5), (2.3, 1.5), 150)
        glands, mucus = np.zeros((2, HEIGHT, WIDTH), np.uint8)
        for centre in self.points(_NORMAL, 104, 0.04):
            radius = self.rng.uniform(42, 50)
            for plane, value in ((glands, 255), (self.nuclei, 0)):
                cv2.circle(plane, centre.astype(int).tolist(), int(radius), (value,), -1, cv2.LINE_AA)
            # Flat nuclei at the base, then two rings of goblet cells around the lumen.
            for plane, count, share, axes, shade in (
                (self.nuclei, 46, 0.93, (2.6, 2.0), 130),
                (mucus, 19, 0.63, (10.5, 4.3), 215),
                (mucus, 10, 0.3, (6.5, 4.0), 225),
            ):
                angles = (np.arange(count) + self.rng.normal(0, 0.2, count)) * 2 * np.pi / count
                rays = np.column_stack([np.cos(angles), np.sin(angles)]) * self.rng.normal(1, 0.04, (count, 1))
                self.ovals(plane, centre + radius * share * rays, axes, shade, angles)
            self.ovals(mucus, centre[None], (6, 5), 250)
        inside = glands > 127
        clear = 1 - mucus[inside] / np.float32(270)
        self.haematoxylin[inside] = 0.17 + 0.25 * clear + 0.06 * self.grain[inside]
        self.eosin[inside] = 0.05 + 0.75 * clear + 0.06 * self.grain[inside]

    def fat(self) -> None:
        seeds = np.full((HEIGHT, WIDTH), 1, np.uint8)
        seeds[tuple(self.points(_ADIPOSE, 84, 0.22).astype(int).T[::-1])] = 0
        _, cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
        cells[self.kinds != _ADIPOSE] = 0
        rows, cols = np.indices((HEIGHT, WIDTH), np.float32)
        bent = cv2.remap(
            cells.astype(np.float32), cols + 3 * self.noise(30), rows + 3 * self.noise(30), cv2.INTER_NEAREST
        )
        walls = ((bent != np.roll(bent, 1, 0)) | (bent != np.roll(bent, 1, 1))).astype(np.float32)
        corners = 5 * (cv2.GaussianBlur(walls, (0, 0), 4) - 0.15).clip(0)
        walls = (cv2.GaussianBlur(walls, (0, 0), 0.7) + corners) * (0.9 + 0.3 * self.noise(20)).clip(0.3)
        self.fill(_ADIPOSE, 0.8 * walls, 0.01 + 0.8 * walls)

    def develop(self) -> Pixels:
        nuclei = self.nuclei * (0.01 + 0.0016 * self.grain)
        amounts = cv2.GaussianBlur(np.dstack([self.haematoxylin + nuclei, self.eosin + 0.15 * nuclei]), (0, 0), 0.45)
        light = cv2.exp(cv2.transform(amounts.clip(min=0), -np.array([_HAEMATOXYLIN, _EOSIN]).T))
        pixels = np.asarray(cv2.convertScaleAbs(light, alpha=244), np.uint8)
        cv2.putText(pixels, "SYNTHETIC", (90, HEIGHT - 90), cv2.FONT_HERSHEY_SIMPLEX, 6, (40, 130, 90), 16, cv2.LINE_AA)
        return pixels
