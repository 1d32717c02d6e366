"""What the canvas asks of the tool in hand."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter

from vicinity_desktop.gui.view.camera import Point

if TYPE_CHECKING:
    from vicinity_desktop.gui.view.canvas import Canvas


@dataclass(frozen=True, kw_only=True)
class Pointer:
    point: Point
    alt: bool = False
    shift: bool = False
    control: bool = False


class Tool:
    """By itself it only pans."""

    cursor = Qt.CursorShape.ArrowCursor
    hint = ""
    paints_class = False
    """A number key then chooses what to paint, and leaves the selection as it is."""
    in_pictures = False
    colors_tissue = False
    """Regions are then drawn without their fill."""

    def __init__(self, canvas: Canvas) -> None:
        self.canvas, self.workspace = canvas, canvas.workspace

    def take_up(self) -> None:
        """It becomes the tool in hand."""

    def put_down(self) -> None:
        self.cancel()
        self.hover(None)

    def press(self, pointer: Pointer) -> bool:
        """True takes the drag and the release. Otherwise a drag pans, and a release in place is a `click`."""
        return False

    def drag(self, pointer: Pointer) -> None: ...

    def release(self, pointer: Pointer) -> None: ...

    def click(self, pointer: Pointer) -> None: ...

    def context_click(self, pointer: Pointer) -> None:
        """The menu is about to open here."""

    def double_click(self, pointer: Pointer) -> bool:
        """False makes it an ordinary press."""
        return False

    def hover(self, pointer: Pointer | None) -> None: ...

    def resize(self, factor: float) -> bool:
        """Whether it has a size."""
        return False

    def confirm(self) -> bool:
        """Enter. Whether there was something to finish."""
        return False

    def step_back(self) -> bool:
        """Backspace or undo. Whether there was something in hand to take back."""
        return False

    def cancel(self) -> bool:
        """Escape. Whether there was something in hand to drop."""
        return False

    def paint(self, painter: QPainter) -> None:
        """`painter` counts in the widget's pixels."""
