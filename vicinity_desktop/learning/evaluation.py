"""Scores a model by the outlines that a user would get from it."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.shapes import polygons_of
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.learning.datasets import LabelledSlide, label_names
from vicinity_desktop.learning.labels import UNLABELLED, Outlines, allowed_classes
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.learning.patches import label_census
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide


def evaluate(
    segmenter: Segmenter,
    slides: Sequence[LabelledSlide],
    *,
    names: Sequence[str] | None = None,
    use_context: bool = True,
    monitor: Monitor = UNWATCHED,
) -> Evaluation:
    """Unlabelled pixels are left out. `names` fixes the order of the labels, so that evaluations can be pooled."""
    card, names = segmenter.model.card, list(names or label_names(slides))
    allowed = allowed_classes(names, card.class_names, card.aliases)
    unknown = ", ".join(name for name, row in zip(names, allowed, strict=True) if not row.any())
    if not allowed.any():
        raise TrainingDataError(
            f"{slides[0].path.parent}: the model knows none of these classes ({unknown}). "
            f"Rename them to its own ({', '.join(card.class_names)}), or train a model on them."
        )
    if unknown:
        monitor.notice(f"Left out, as the model has no such class: {unknown}")
    confusions = []
    for number, labelled in enumerate(slides):
        monitor.step("Scoring", number, len(slides))
        confusions.append(_confusion(segmenter, labelled, names, use_context, monitor.muted()))
    result = Evaluation(names, card.class_names, allowed, np.stack(confusions))
    if not result.pooled_dice:
        raise TrainingDataError(
            f"{slides[0].path.parent}: no pixel is labelled with a class of the model. Check the labels."
        )
    return result


def _confusion(
    segmenter: Segmenter, labelled: LabelledSlide, names: list[str], use_context: bool, monitor: Monitor
) -> NDArray[np.int64]:
    card = segmenter.model.card
    columns = len(card.classes) + 1
    counts = np.zeros(len(names) * columns, np.int64)
    with Slide(labelled.path, mpp=labelled.mpp) as slide:
        grid, size_px = segmenter.grid(slide), (slide.width_px, slide.height_px)
        truth = labelled.labels.load(names, size_px)
        cells = [(col, row) for row, col in np.argwhere(label_census(truth, grid, len(names)).any(axis=-1)).tolist()]
        area = shapely.union_all([shapely.box(*grid.box_px(cell)) for cell in cells])
        tiles = segmenter.segment(slide, Request(area_px=area, remember=False, use_context=use_context), monitor)
    outlines = [
        (polygon, name) for tile in tiles for name, shape in tile.outlines.items() for polygon in polygons_of(shape)
    ]
    prediction = Outlines(outlines).load(card.class_names, size_px)
    unoutlined = card.class_names.index(card.background) if card.background else columns - 1
    for col, row in cells:
        x, y, size = col * grid.patch_size, row * grid.patch_size, grid.patch_size
        patch = x, y, min(size, grid.width - x), min(size, grid.height - y)
        actual, predicted = (each.read(*patch, downsample=grid.downsample) for each in (truth, prediction))
        predicted[predicted == UNLABELLED] = unoutlined
        known = actual != UNLABELLED
        counts += np.bincount(actual[known].astype(np.int64) * columns + predicted[known], minlength=len(counts))
    return counts.reshape(len(names), columns)
