"""Times the window on a 100,000 px square slide with 10,000 regions and a million vertices.

Run it on a screen of at least 1920 × 1080, for example:
    xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.workbench SCRATCH_FOLDER [--tissue SLIDE]
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely
from PySide6.QtCore import QEventLoop, QPointF, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

import vicinity_desktop.cli.main  # noqa: F401 - a launch pays for it
from vicinity_desktop.gui.app import application
from vicinity_desktop.gui.window import Window

SIDE_PX = 100_000
LEFT = Qt.MouseButton.LeftButton


def until(condition: Callable[[], object], *, patience: float = 300) -> float:
    """Runs the event loop, and returns the seconds until the condition held."""
    began, loop = time.perf_counter(), QEventLoop()
    timer = QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(
        lambda: loop.quit() if condition() else time.perf_counter() - began > patience and loop.exit(1)
    )
    timer.start()
    if loop.exec():
        raise TimeoutError
    return time.perf_counter() - began


def pause(seconds: float) -> None:
    end = time.perf_counter() + seconds
    until(lambda: time.perf_counter() > end)


def report(what: str, seconds: float | list[float], target: str) -> None:
    if isinstance(seconds, list):
        median, high = np.percentile(seconds, [50, 95]) * 1000
        print(f"{what}: median {median:.1f} ms, 95th percentile {high:.1f} ms (target {target})", flush=True)
    else:
        print(f"{what}: {seconds * 1000:.0f} ms (target {target})", flush=True)


def show(path: Path) -> Window:
    window = Window()
    window.opening.open([path])
    window.showFullScreen()
    return window


def launch(path: Path) -> None:
    """In a process of its own. It prints when the slide, and then everything, is on screen."""
    application()
    window = show(path)
    until(lambda: window.canvas.shows_slide)
    print(time.time(), flush=True)
    until(lambda: window.canvas.is_complete)
    print(time.time(), flush=True)
    window.close()


def time_launch(path: Path) -> None:
    runs = []
    for _ in range(5):
        began = time.time()
        stamps = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.workbench", "--launch", str(path)], text=True
        )
        runs.append([float(stamp) - began for stamp in stamps.split()])
    report("Launch to the slide", np.median(runs, axis=0)[0], "2 s")
    report("Launch to the slide with all outlines", np.median(runs, axis=0)[1], "none")


def frame(window: Window) -> None:
    window.canvas.viewport().repaint()


def time_frames(window: Window) -> None:
    """Sixty frames a second, while tiles and outlines load in the background."""
    canvas, times = window.canvas, []
    moves = [lambda: canvas.zoom(1.07, (SIDE_PX * 0.29, SIDE_PX * 0.5))] * 12
    moves += [lambda: canvas.look_through(canvas.camera.panned(QPointF(14, 9)))] * 50
    for move in moves * 6 + [lambda: canvas.zoom(1 / 1.07)] * 72:
        began = time.perf_counter()
        move()
        frame(window)
        times.append(time.perf_counter() - began)
        pause(max(0.001, 1 / 60 - times[-1]))
    report("Pan and zoom frame", times, "16 ms")


def time_edits(window: Window, giant: shapely.Geometry) -> None:
    canvas, session, viewport = window.canvas, window.workspace.session, window.canvas.viewport()
    window.commands.actions["Brush"].trigger()
    strokes, undos, shown = [], [], []
    for point in shapely.get_coordinates(giant)[::2500]:
        canvas.centre_on(tuple(point))
        canvas.magnify(10)
        pause(0.1)
        until(lambda: canvas.is_complete)
        middle = viewport.rect().center()
        QTest.mousePress(viewport, LEFT, pos=middle)
        for step in range(30):
            QTest.mouseMove(viewport, middle + QPointF(8 * step, 40 * np.sin(step / 4)).toPoint())
        began = time.perf_counter()
        QTest.mouseRelease(viewport, LEFT, pos=middle + QPointF(240, 40).toPoint())
        until(lambda: not session.pending)
        strokes.append(time.perf_counter() - began)
        until(lambda: canvas.is_complete)
        shown.append(time.perf_counter() - began)
        assert session.now.undo_label == "Brush" and not session.now.save_error
        window.commands.actions["Undo"].trigger()
        undos.append(until(lambda: not session.pending))
    report("Brush stroke on the region of 100,000 vertices, stored", strokes, "50 ms")
    report("The same, redrawn", shown, "none")
    report("Undo, stored", undos, "50 ms")


def time_segmenting(window: Window) -> None:
    canvas, session, segmenting = window.canvas, window.workspace.session, window.segmenting
    canvas.centre_on((SIDE_PX * 0.29, SIDE_PX * 0.5))
    canvas.magnify(4)
    loaded: list[object] = []
    segmenting.with_network(lambda segmenter: segmenter.prepare(session.slide), loaded.append)
    until(lambda: loaded and canvas.is_complete)
    ticks = [time.perf_counter()]

    def outlined() -> bool:
        content = session.now.content
        cells = map(content.at, content.occupied_cells(canvas.camera.box))
        return any(piece.identity.model for cell in cells for piece in cell.model) and canvas.is_complete

    heartbeat = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    heartbeat.timeout.connect(lambda: ticks.append(time.perf_counter()))
    heartbeat.start()
    window.segment()
    report("First outlines in view", until(outlined), "2 s")
    pause(30)
    canvas.fit()
    pause(30)
    segmenting.cancel()
    until(lambda: not segmenting.running)
    report("Longest stall in a minute of segmenting", np.diff(ticks).max(), "100 ms")


def time_hover(window: Window) -> None:
    canvas, attention, times = window.canvas, window.attention, []
    until(lambda: attention.maps)
    cells = sorted(attention.maps.memory.decoded_cells())
    canvas.centre_on(tuple((np.median(cells, axis=0) + 0.5) * attention.maps.grid.patch_px))
    canvas.magnify(2)
    window.commands.actions["Attention"].trigger()
    pause(0.2)
    until(lambda: canvas.is_complete)
    loop = QEventLoop()
    attention.focus_changed.connect(loop.quit)
    for cell in cells[:150]:
        position = canvas.camera.to_screen(tuple((np.array(cell) + 0.5) * attention.maps.grid.patch_px)).toPoint()
        if canvas.viewport().rect().contains(position):
            began = time.perf_counter()
            QTest.mouseMove(canvas.viewport(), position)
            while not (attention.focus and attention.focus.cell == cell):
                loop.exec()
            frame(window)
            times.append(time.perf_counter() - began)
            pause(0.03)
    report("Hover to heatmap and ellipse", times, "16 ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tissue", type=Path, help="a slide whose tissue is repeated; by default the sample")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.launch:
        launch(options.folder)
        return
    from benchmarks import slides
    from vicinity_desktop.annotations.document import Document, open_slide

    shutil.rmtree(home := options.folder / "workbench-home", ignore_errors=True)
    home.mkdir(parents=True)
    os.environ["VICINITY_HOME"] = str(home)
    path = slides.write_slide(options.folder / "workbench.tif", (SIDE_PX, SIDE_PX), source=options.tissue)
    with open_slide(path) as slide, Document.open(slide.fingerprint) as document:
        giant = slides.annotate(document, SIDE_PX)
        document.remember("segmented", ["by the benchmark"])
    del document
    print(slides.hardware())
    time_launch(path)
    application()
    window = show(path)
    until(lambda: window.canvas.is_complete)
    print("Window of {} × {}".format(*window.size().toTuple()))
    for step in (time_frames, lambda window: time_edits(window, giant), time_segmenting, time_hover):
        step(window)
    before = window.workspace.session
    window.opening.open([path])
    ready = until(
        lambda: window.workspace.session is not before and window.canvas.is_complete and window.attention.maps
    )
    report("Reopen, with outlines and attention", ready, "2 s")
    window.close()
    QApplication.processEvents()


if __name__ == "__main__":
    main()
