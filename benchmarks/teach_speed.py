"""Times Teach and Review in the window, on a segmented slide of 3,000 patches.

xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.teach_speed SCRATCH_FOLDER [--tissue SLIDE]
"""

import time

import numpy as np
import shapely
from PySide6.QtCore import Qt, QTimer

from benchmarks import speed
from benchmarks.workbench import pause, report, show, until
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.gui.app import application


def main() -> None:
    options = speed.prepare(speed.arguments(__doc__))
    path = speed.square_slide(options.folder, options.patches, options.tissue)
    speed.command(path, speed.model_for(options), empty_cache=False)
    application()
    window = show(path)
    until(lambda: window.canvas.shows_slide and window.attention.maps)
    canvas, session, segmenting, actions = (
        window.canvas,
        window.workspace.session,
        window.segmenting,
        window.commands.actions,
    )
    canvas.magnify(10)
    pause(5)
    # Unseeded, because the memory keeps the outlines of a lesson that it has seen.
    rng, ticks, in_view, whole = np.random.default_rng(), [time.perf_counter()], [], []
    heartbeat = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    heartbeat.timeout.connect(lambda: ticks.append(time.perf_counter()))
    heartbeat.start()

    def updated() -> bool:
        content, view, label = session.now.content, shapely.box(*canvas.camera.box), segmenting.segmenter.model.label
        pieces = (piece for cell in content.occupied_cells(view.bounds) for piece in content.at(cell).model)
        return (
            label != before
            and all(p.identity.model == label or not view.intersects(p.shape) for p in pieces)
            and canvas.is_complete
        )

    for name in ("Necrosis", "Lumen", "Tumor", "Stroma", "Lumen"):
        dab = shapely.Point(rng.uniform(canvas.camera.box[:2], canvas.camera.box[2:])).buffer(20)
        window.workspace.edit(
            "Brush", lambda draft, _, dab=dab, name=name: edits.paint(draft, dab, TissueClass.named(name))
        )
        until(lambda: not session.pending and canvas.is_complete)
        before, began = segmenting.segmenter.model.label, time.perf_counter()
        actions["Teach"].trigger()
        in_view.append(until(updated))
        until(lambda: not segmenting.running)
        whole.append(time.perf_counter() - began)
    report("Teach to updated outlines in view", in_view, "1 s")
    report("Teach to the whole slide updated", whole, "10 s")
    report("Longest stall", np.diff(ticks).max(), "100 ms")
    jumps = []
    for _ in range(12):
        selection = window.workspace.selection
        actions["Next area to review"].trigger()
        jumps.append(until(lambda selection=selection: window.workspace.selection not in ((), selection)))
    report("First area to review", jumps[0], "none")
    report("Next area to review", jumps[1:], "none")
    for _ in range(10):
        session.run(lambda _: session.document.undo())
    segmenting.course.drop_kept(segmenting.opened)
    window.close()


if __name__ == "__main__":
    main()
