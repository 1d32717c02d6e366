"""The wand: the area of similar colour around a point."""

import cv2
import numpy as np
import shapely

from vicinity_desktop.annotations.shapes import repaired, union
from vicinity_desktop.slides.slide import Slide

_SMOOTHING = 4.0
_SMALLEST_TOLERANCE, _TOLERANCE_PER_DEVIATION = 5.0, 1.0
_SMALLEST_HOLE = 250


def similar_area(slide: Slide, x_px: float, y_px: float, *, radius: int, downsample: float) -> shapely.Geometry:
    """Within `radius` pixels at a scale, so that it follows what is seen on screen.

    The tolerance grows with the contrast nearby: it stops at a clear border and crosses a faint one.
    """
    left, top, side = int(x_px / downsample) - radius, int(y_px / downsample) - radius, 2 * radius + 1
    pixels = cv2.GaussianBlur(slide.read(left, top, side, side, downsample=downsample), (0, 0), _SMOOTHING)
    colors = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).astype(np.float32)
    tolerance = max(_SMALLEST_TOLERANCE, _TOLERANCE_PER_DEVIATION * float(np.linalg.norm(colors.std(axis=(0, 1)))))
    rows, cols = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    similar = (np.linalg.norm(colors - colors[radius, radius], axis=2) <= tolerance) & (np.hypot(rows, cols) <= radius)
    _, parts = cv2.connectedComponents(similar.view(np.uint8), connectivity=4)
    mask = cv2.morphologyEx(
        (parts == parts[radius, radius]).view(np.uint8),
        cv2.MORPH_CLOSE,
        cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)),
    )
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = sorted((repaired(shapely.Polygon(c[:, 0])) for c in contours if len(c) > 2), key=lambda ring: -ring.area)
    holes = union(ring for ring in rings[1:] if ring.area >= _SMALLEST_HOLE)
    area = union([*rings[:1], shapely.Point(radius, radius).buffer(2)]) - holes
    return shapely.transform(area.simplify(0.7), lambda points: (points + np.array([left, top]) + 0.5) * downsample)
