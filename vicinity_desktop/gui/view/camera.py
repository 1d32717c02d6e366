"""Which part of the slide is on screen."""

from dataclasses import dataclass, replace

from PySide6.QtCore import QPointF
from PySide6.QtGui import QTransform

from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.source import Box

Point = tuple[float, float]
"""In slide pixels."""

_CLOSEST_SCALE = 1 / 16


@dataclass(frozen=True)
class Camera:
    x: float = 0
    y: float = 0
    """The middle of the view, in slide pixels."""
    scale: float = 1
    """Slide pixels to one of Qt's logical pixels."""
    width: int = 1
    height: int = 1
    pixel_ratio: float = 1

    @property
    def downsample(self) -> float:
        """Slide pixels to one pixel of the screen."""
        return self.scale / self.pixel_ratio

    @property
    def box(self) -> Box:
        across, down = self.width * self.scale / 2, self.height * self.scale / 2
        return self.x - across, self.y - down, self.x + across, self.y + down

    @property
    def transform(self) -> QTransform:
        """From the slide to the widget."""
        left, top, _, _ = self.box
        return QTransform.fromScale(1 / self.scale, 1 / self.scale).translate(-left, -top)

    def to_slide(self, position: QPointF) -> Point:
        left, top, _, _ = self.box
        return left + position.x() * self.scale, top + position.y() * self.scale

    def to_screen(self, point: Point) -> QPointF:
        return self.transform.map(QPointF(*point))

    def fitted(self, slide: Slide) -> Camera:
        scale = 1.04 * max(slide.width_px / self.width, slide.height_px / self.height)
        return replace(self, x=slide.width_px / 2, y=slide.height_px / 2, scale=scale)

    def panned(self, by: QPointF) -> Camera:
        return replace(self, x=self.x - by.x() * self.scale, y=self.y - by.y() * self.scale)

    def zoomed(self, factor: float, about: Point, slide: Slide) -> Camera:
        """Closer by `factor`, with one point staying where it is on screen."""
        farthest = max(2 * self.fitted(slide).scale, scale_for(1, slide) or 1)
        scale = min(max(self.scale / factor, _CLOSEST_SCALE), farthest)
        x, y = (
            fixed + (middle - fixed) * scale / self.scale for fixed, middle in zip(about, (self.x, self.y), strict=True)
        )
        return replace(self, x=x, y=y, scale=scale)

    def kept_on(self, slide: Slide) -> Camera:
        return replace(self, x=min(max(self.x, 0), slide.width_px), y=min(max(self.y, 0), slide.height_px))


def scale_for(magnification: float, slide: Slide) -> float | None:
    """By the scanner's objective. Where that is unknown or overruled, 0.25 µm/px counts as 40×."""
    if slide.mpp is None:
        return None
    power = slide.metadata.objective_power if slide.mpp == slide.file_mpp else None
    return (power or 10 / slide.mpp) / magnification
