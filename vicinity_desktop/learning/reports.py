"""Scores as people read them: a table and a picture."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinity_desktop.annotations.classes import folded
from vicinity_desktop.learning.metrics import Evaluation
from vicinity_desktop.networks.card import ModelFile

Table = list[list[str]]
"""Rows of cells, the header first."""


@dataclass(frozen=True)
class Trained:
    model: ModelFile
    scores: Evaluation | None
    """On labels that it did not learn from. None if none could be spared."""
    start_scores: Evaluation | None
    """Of the model that it started from, on the same labels. None if that knows none of the classes."""


def dice_table(scores: Evaluation, before: Evaluation | None = None) -> Table:
    def column(dice: dict[str, float]) -> list[str]:
        by_name = {folded(name): value for name, value in dice.items()}
        values = np.array([by_name.get(folded(name), np.nan) for name in scores.pooled_dice])
        return ["-" if np.isnan(value) else f"{value:.3f}" for value in (*values, values.mean())]

    columns = {
        "Dice": [*scores.pooled_dice, "Mean"],
        "pooled": column(scores.pooled_dice),
        "per slide": column(scores.per_slide_dice),
        **({"pooled, before": column(before.pooled_dice)} if before else {}),
    }
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _confusion_shares(scores: Evaluation) -> tuple[list[str], list[str], np.ndarray]:
    counts = scores.confusion.sum(axis=0)
    rows = np.flatnonzero(counts.any(axis=1))
    shares = counts[rows] / counts[rows].sum(axis=1, keepdims=True)
    return [scores.labels[row] for row in rows], [*scores.classes, "(no outline)"], shares


def confusion_table(scores: Evaluation) -> Table:
    """What share of each label was given each class."""
    labels, classes, shares = _confusion_shares(scores)
    rows = ([label, *(f"{share:.0%}" for share in row)] for label, row in zip(labels, shares, strict=True))
    return [["Label, called", *classes], *rows]


def classifier_table(scores: dict[str, Any]) -> Table:
    """A slide classifier beside its baselines, from the scores on its card."""
    methods = {"NATMIL": scores} | {
        name.replace("_", " ").capitalize(): each for name, each in scores["baselines"].items()
    }
    rows = ([name, *(f"{each[key]:.3f}" for key in ("auc", "accuracy", "macro_f1"))] for name, each in methods.items())
    return [["Method", "AUC", "accuracy", "macro F1"], *rows]


def picture(scores: Evaluation, before: Evaluation | None = None) -> bytes:
    """A PNG of the Dice of each class, beside the confusion matrix."""
    import matplotlib
    from matplotlib.figure import Figure

    (_, *titles), *rows = dice_table(scores, before)
    labels, classes, shares = _confusion_shares(scores)
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((7 + 0.6 * len(classes), 2.6 + 0.45 * len(rows)), dpi=130, layout="constrained")
        bars, matrix = figure.subplots(1, 2)
        for number, (title, color) in enumerate(zip(titles, ("#6c4bd1", "#b9a8f0", "#9a9a9a"), strict=False)):
            texts = [row[number + 1] for row in rows]
            places = np.arange(len(rows)) + (number - (len(titles) - 1) / 2) * 0.27
            drawn = bars.barh(
                places, [0 if text == "-" else float(text) for text in texts], 0.27, color=color, label=title
            )
            bars.bar_label(drawn, texts, padding=2, fontsize=7)
        bars.set_yticks(range(len(rows)), [row[0] for row in rows])
        bars.set(xlim=(0, 1.1), title="Dice")
        bars.invert_yaxis()
        bars.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower left", ncols=3, frameon=False)
        matrix.imshow(shares, cmap="Purples", vmin=0, vmax=1, aspect="auto")
        matrix.set_xticks(range(len(classes)), classes, rotation=35, ha="right")
        matrix.set_yticks(range(len(labels)), labels)
        matrix.set(title="What each label was called", ylabel="Label")
        for (row, col), share in np.ndenumerate(shares):
            matrix.text(
                col,
                row,
                f"{share:.0%}",
                ha="center",
                va="center",
                color="white" if share > 0.6 else "black",
                fontsize=8,
            )
        encoded = io.BytesIO()
        figure.savefig(encoded, format="png", metadata={"Software": None})
    return encoded.getvalue()
