"""The loss and the Dice, as training goes on."""

import pyqtgraph as pg

from vicinity_desktop.gui.theme import ACCENT
from vicinity_desktop.progress import Progress


class Curves(pg.GraphicsLayoutWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setBackground(None)
        self.setAntialiasing(True)
        ink = self.palette().windowText().color()
        loss, dice = (self.addPlot(enableMenu=False) for _ in range(2))
        for plot, title in ((loss, "Loss: lower is better"), (dice, "Dice on a few held-out patches")):
            plot.setTitle(title, color=ink)
            plot.setMouseEnabled(False, False)
            plot.hideButtons()
            plot.setXRange(0, 100)
            plot.setLabel("bottom", "% of the run", color=ink.name())
            for side in ("left", "bottom"):
                plot.getAxis(side).setTextPen(ink)
        dice.setYRange(0, 1)
        loss.addLegend(offset=(-10, 10), labelTextColor=ink)
        dotted = {
            "pen": pg.mkPen("#e08a1e", width=2),
            "symbol": "o",
            "symbolSize": 6,
            "symbolBrush": "#e08a1e",
            "symbolPen": None,
        }
        self._lines = {
            "loss": loss.plot(pen=pg.mkPen(ACCENT, width=2), name="Training"),
            "validation loss": loss.plot(name="Held out", **dotted),
            "Dice": dice.plot(**dotted),
        }
        self.points: dict[str, list[tuple[float, float]]] = {}

    def restart(self) -> None:
        self.points = {name: [] for name in self._lines}
        for line in self._lines.values():
            line.setData([], [])

    def add(self, now: Progress) -> None:
        percent = 100 * now.done / (now.total or 1)
        if now.values and self.points["loss"] and percent < self.points["loss"][-1][0]:  # the next fold
            self.restart()
        for name, value in now.values.items():
            points = self.points[name]
            if name != "loss" or not points or percent - points[-1][0] > 0.1:
                points.append((percent, value))
                self._lines[name].setData(*zip(*points, strict=True))
