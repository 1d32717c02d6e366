"""Measures Teach against a pixel classifier of QuPath's kind, on tissue that the network never saw.

    python -m benchmarks.teaching dabs|effort DATA SCRATCH_FOLDER --model STAGE_2 [--plot FILE]

DATA holds colon, lung and breast. STAGE_2 is the file of that name from models/recipe.py. `dabs` gives both five
dabs of 20 µm for each class. `effort` simulates a user who always corrects the largest wrong area.
"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely
from matplotlib.figure import Figure
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

from benchmarks import tissue
from vicinity_desktop.annotations.shapes import polygons_of
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.labels import UNLABELLED, Outlines, classes_meant
from vicinity_desktop.learning.teaching.course import Course, lesson_from
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.slides.slide import Slide

DAB_RADIUS_UM = 10
Dabs = list[tuple[shapely.Polygon, str]]


@dataclass
class Trial:
    organ: str
    field: tissue.Field
    slide: Slide
    segmenter: Segmenter

    def __post_init__(self) -> None:
        labels, card = self.field.labels, self.segmenter.model.card
        self.classes = [c for c in range(len(self.field.names)) if (labels == c).mean() > 0.03]
        self.scored = np.isin(labels, self.classes)
        self.names = list(self.field.names)
        for c in self.classes:  # the model's own word for a class, where it has one that is not taken
            meant = classes_meant(self.names[c], card.class_names, card.aliases)
            if len(meant) == 1 and card.class_names[meant[0]] not in self.names:
                self.names[c] = card.class_names[meant[0]]
        self.segmenter.segment(self.slide)
        image, planes = self.field.pixels.astype(np.float32), []
        for sigma in (1, 2, 4, 8):
            smooth, squares = (cv2.GaussianBlur(each, (0, 0), sigma) for each in (image, image * image))
            planes += [smooth, cv2.Laplacian(smooth, -1), np.sqrt((squares - smooth * smooth).clip(min=0))]
        self.colour_features = np.dstack(planes)

    def raster(self, polygons: Dabs) -> np.ndarray:
        height, width = self.field.labels.shape
        known = [(polygon, name) for polygon, name in polygons if name in self.names]
        return Outlines(known).load(self.names, (width, height)).read(0, 0, width, height, downsample=1)

    def dice(self, called: np.ndarray) -> float:
        truth, called = self.field.labels[self.scored], called[self.scored]
        return np.mean(
            [2 * (truth == c)[called == c].sum() / ((truth == c).sum() + (called == c).sum()) for c in self.classes]
        )

    def dab(self, row: int, col: int) -> tuple[shapely.Polygon, str]:
        return shapely.Point(col + 0.5, row + 0.5).buffer(DAB_RADIUS_UM), self.names[self.field.labels[row, col]]

    def forest(self, dabs: Dabs) -> np.ndarray:
        painted, every_other = self.raster(dabs), self.colour_features[::2, ::2]
        known = painted != UNLABELLED
        if not known.any():
            return painted
        forest = RandomForestClassifier(50, random_state=0, n_jobs=-1).fit(self.colour_features[known], painted[known])
        called = forest.predict(every_other.reshape(-1, every_other.shape[-1])).reshape(every_other.shape[:2])
        return cv2.resize(called, painted.shape[::-1], interpolation=cv2.INTER_NEAREST)

    def taught(self, dabs: Dabs, *, only_drawn: bool = False) -> np.ndarray:
        """From the outlines that a user would get. Where there is none, the class is Background."""
        lesson = lesson_from(self.segmenter, self.slide, Outlines(dabs), [])
        model = Course(only_drawn=only_drawn).with_lesson("", lesson).taught(self.segmenter.model)
        tiles = self.segmenter.with_model(model).segment(self.slide)
        outlines = [(p, name) for tile in tiles for name, shape in tile.outlines.items() for p in polygons_of(shape)]
        called, everything = self.raster(outlines), self.raster([(polygon, self.names[0]) for polygon, _ in outlines])
        if "Background" in self.names:
            called[everything == UNLABELLED] = self.names.index("Background")
        return called


def trials(data: Path, scratch: Path, model: ModelFile, seed: int) -> Iterator[Trial]:
    rng, held_out = (
        np.random.default_rng(seed),
        {organ: tissue.split(data, organ)[1] for organ in ("lung", "breast", "colon")},
    )
    by_slide = [
        [tissue.read_field(s) for s in held_out["colon"] if s.group == group] for group in ("slide05", "slide10")
    ]
    fields = [(organ, tissue.read_field(each)) for organ in ("lung", "breast") for each in held_out[organ]]
    fields += [("colon composites", tissue.composite(by_slide[number % 2], 768, rng)) for number in range(6)]
    segmenter = Segmenter(model)
    for number, (organ, field) in enumerate(fields):
        Image.fromarray(field.pixels).save(path := scratch / f"{number}.png")
        with Slide(path, mpp=1) as slide:
            if len((trial := Trial(organ, field, slide, segmenter)).classes) > 1:
                yield trial


def depth_of(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]


def five_dabs(trial: Trial, rng: np.random.Generator) -> Dabs:
    depths = (depth_of(trial.field.labels == c) for c in trial.classes)
    return [
        trial.dab(*spot)
        for depth in depths
        for spot in rng.choice(np.argwhere(depth >= min(DAB_RADIUS_UM, depth.max())), 5)
    ]


def compare_dabs(all_trials: Iterator[Trial], seed: int) -> None:
    rng, scores = np.random.default_rng(seed), dict[str, list[list[float]]]()
    for trial in all_trials:
        for _ in range(12 if trial.organ == "breast" else 3):
            dabs = five_dabs(trial, rng)
            results = trial.forest(dabs), trial.taught(dabs, only_drawn=True), trial.taught(dabs)
            scores.setdefault(trial.organ, []).append([trial.dice(each) for each in results])
    means = {f"{organ}, {len(each)} trials": np.mean(each, axis=0) for organ, each in scores.items()}
    for name, row in (means | {"mean of the organs": np.mean(list(means.values()), axis=0)}).items():
        print("{}: forest {:.3f}, Teach {:.3f}, Teach keeping the model's classes {:.3f}".format(name, *row))


def correcting(trial: Trial, method: str, strokes: int) -> list[float]:
    """Dice after each dab. A person's dabs stay as they are, on top of what the method makes of them."""
    dabs: Dabs = []
    curve, untaught = [], trial.taught([])
    for _ in range(strokes + 1):
        called = (
            untaught if method == "Painting alone" else trial.forest(dabs) if method == "Forest" else trial.taught(dabs)
        )
        called = np.where((painted := trial.raster(dabs)) != UNLABELLED, painted, called)
        curve.append(trial.dice(called))
        largest = (0, None)
        for c in trial.classes:
            _, areas, stats, _ = cv2.connectedComponentsWithStats(
                ((trial.field.labels == c) & (called != c)).view(np.uint8)
            )
            if len(stats) > 1 and (size := stats[1:, cv2.CC_STAT_AREA].max()) > largest[0]:
                largest = size, areas == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
        if largest[0]:
            depth = depth_of(largest[1])
            dabs.append(trial.dab(*np.unravel_index(depth.argmax(), depth.shape)))
    return curve


def compare_effort(all_trials: Iterator[Trial], strokes: int, plot: Path | None) -> None:
    colors, curves = (
        {"Teach": "#6c4bd1", "Forest": "#e08a1e", "Painting alone": "#777777"},
        dict[str, dict[str, list]](),
    )
    for trial in all_trials:
        for method in colors:
            curves.setdefault(trial.organ, {}).setdefault(method, []).append(correcting(trial, method, strokes))
    figure = Figure((9.5, 3.1), dpi=110, layout="constrained")
    for axes, (organ, methods) in zip(figure.subplots(1, len(curves), sharey=True), curves.items(), strict=True):
        for method, each in methods.items():
            axes.plot(mean := np.mean(each, axis=0), color=colors[method], label=method)
            print(f"{organ}, {method}: Dice after 0, 5, 10 and {strokes} dabs: {mean[[0, 5, 10, -1]].round(3)}")
        axes.set(
            title=f"{organ.capitalize()} ({len(each)})",
            xlabel="Dabs of 20 µm",
            ylim=(0, 1),
            xticks=range(0, strokes + 1, 5),
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Mean Dice")
    figure.axes[0].legend(frameon=False)
    if plot:
        figure.savefig(plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("dabs", "effort"))
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--strokes", type=int, default=20)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["VICINITY_HOME"] = str(options.folder / "teaching-home")
    all_trials = trials(options.data, options.folder, ModelFile.open(options.model), options.seed)
    compare_dabs(all_trials, options.seed) if options.what == "dabs" else compare_effort(
        all_trials, options.strokes, options.plot
    )


if __name__ == "__main__":
    main()
