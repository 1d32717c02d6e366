"""From a table of labelled slides to a cross-validated classifier."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold

from vicinity_desktop.annotations.document import open_slide
from vicinity_desktop.errors import OutputError, SlideError, TrainingDataError
from vicinity_desktop.files import cache_folder, check_writable
from vicinity_desktop.inference.bags import Bag, bag_of
from vicinity_desktop.inference.classification import judge
from vicinity_desktop.inference.devices import choose_device
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.cohorts.cohort import Case, classes_of, read_cohort
from vicinity_desktop.learning.cohorts.fitting import fit_classifier
from vicinity_desktop.learning.cohorts.simclr import tune_encoder
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.classifier_card import ClassifierCard, ClassifierDesign, ClassifierFile
from vicinity_desktop.networks.natmil import Natmil
from vicinity_desktop.progress import UNWATCHED, Monitor, Progress

_BASELINES = {"mean_pooling": "mean", "max_pooling": "max", "gated_pooling": "gated"}


def train_classifier(
    table: Path,
    path: Path,
    *,
    encoder: ModelFile,
    folds: int = 4,
    simclr_steps: int = 0,
    seed: int = 0,
    mpp: float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    monitor: Monitor = UNWATCHED,
) -> ClassifierFile:
    """Scored by out-of-fold predictions, and then trained on every slide. With one fold it has no scores."""
    check_writable(path, overwrite=overwrite)
    check_writable(cache_folder() / "bags", overwrite=True)
    cases, groups = _grouped(read_cohort(table, mpp=mpp, monitor=monitor), table, monitor)
    _folds(cases, groups, folds, seed, table)  # fails now, rather than after the features
    best, segmenter = choose_device(device, monitor=monitor), Segmenter(encoder, device=device)
    training: dict[str, Any] = {"encoder": encoder.label, "seed": seed, "simclr_steps": simclr_steps}
    with tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as scratch:
        if simclr_steps:
            tuned = Path(scratch, "tuned.safetensors")
            encoder, losses = tune_encoder(
                segmenter, cases, tuned, steps=simclr_steps, seed=seed, device=best, monitor=monitor
            )
            training["simclr_loss"] = [round(float(np.mean(part)), 3) for part in (losses[:10], losses[-10:])]
            segmenter = Segmenter(encoder, device=device)
        bags = _bags(segmenter, cases, Path(scratch, "features"), monitor)
        cases, groups = list(bags), groups[[case in bags for case in cases]]
        classes = classes_of(cases, table)
        splits = _folds(cases, groups, folds, seed, table)
        labels = np.array([classes.index(case.label) for case in cases])
        cohort = _Cohort(list(bags.values()), labels, len(classes), seed, best.target, monitor)
        cohort.rounds = len(splits) * (1 + len(_BASELINES)) + 1
        design, scores = ClassifierDesign(features=cohort.bags[0].features.shape[1]), {}
        if splits:
            baselines = {
                name: cohort.cross_validate(replace(design, blocks=0, pooling=pooling), splits)  # type: ignore[arg-type]
                for name, pooling in _BASELINES.items()
            }
            method = f"{folds}-fold cross-validation by group"
            scores = {"method": method, **cohort.cross_validate(design, splits), "baselines": baselines}
        weights = {
            key: each.cpu().numpy() for key, each in cohort.fit(design, np.arange(len(cases))).state_dict().items()
        }
        training |= {"slides": len(cases), "groups": len(set(groups))}
        card = ClassifierCard(design=design, classes=classes, training=training, scores=scores)
        return ClassifierFile(encoder, card, weights).save(path, overwrite=overwrite)


@dataclass
class _Cohort:
    bags: list[Bag]
    labels: NDArray[np.intp]
    class_count: int
    seed: int
    target: Any
    monitor: Monitor
    rounds: int = 1
    finished: int = 0

    def fit(self, design: ClassifierDesign, seen: NDArray[np.intp]) -> Natmil:
        def report(now: Progress) -> None:
            self.monitor.progress(Progress("Training and scoring", self.finished + now.done / now.total, self.rounds))

        bags, monitor = [self.bags[number] for number in seen], replace(self.monitor, progress=report)
        network = fit_classifier(
            design, bags, self.labels[seen], self.class_count, seed=self.seed, target=self.target, monitor=monitor
        )
        self.finished += 1
        return network

    def cross_validate(self, design: ClassifierDesign, splits: Sequence[Any]) -> dict[str, float]:
        chances = np.zeros((len(self.bags), self.class_count))
        for seen, held_out in splits:
            network = self.fit(design, seen)
            chances[held_out] = [judge(network, self.bags[number])[0] for number in held_out]
        called, each_against_rest = chances.argmax(axis=1), np.eye(self.class_count)[self.labels]
        return {
            "auc": round(float(metrics.roc_auc_score(each_against_rest, chances)), 4),
            "accuracy": round(float(metrics.accuracy_score(self.labels, called)), 4),
            "macro_f1": round(float(metrics.f1_score(self.labels, called, average="macro")), 4),
        }


def _grouped(cases: list[Case], table: Path, monitor: Monitor) -> tuple[list[Case], NDArray[np.intp]]:
    """The slides that open, at their resolution, and their groups. Copies of one slide share a group."""
    opened, fingerprints = [], []
    for number, case in enumerate(cases):
        monitor.step("Opening the slides", number, len(cases))
        try:
            slide = open_slide(case.path, mpp=case.mpp)
        except SlideError as error:
            monitor.notice(f"Left out: {error}")
            continue
        with slide:
            opened.append(replace(case, mpp=slide.require_mpp()))
            fingerprints.append(slide.fingerprint)
    classes_of(opened, table)
    names, contents = np.array([case.group for case in opened]), np.array(fingerprints)
    linked = ((names == names[:, None]) & (names != "")) | (contents == contents[:, None])
    return opened, connected_components(linked)[1]


def _folds(cases: list[Case], groups: NDArray[np.intp], folds: int, seed: int, table: Path) -> list[Any]:
    if folds < 2:
        return []
    labels = np.array([case.label for case in cases])
    if folds > len(set(groups)):
        raise TrainingDataError(
            f"{table}: {len(set(groups))} slides or groups cannot make {folds} folds. Use fewer folds."
        )
    for label in sorted(set(labels)):
        if len(set(groups[labels == label])) < 2:
            raise TrainingDataError(
                f"{table}: only one slide or group is '{label}', so that class cannot be scored. "
                "Add others, remove its rows, or train without scores with --folds 1."
            )
    # The splitter refuses classes with fewer slides than folds. Counting each slide several times changes nothing else.
    repeated = np.tile(labels, folds), np.tile(labels, folds), np.tile(groups, folds)
    splits = StratifiedGroupKFold(folds, shuffle=True, random_state=seed).split(*repeated)
    return [(seen[seen < len(cases)], held[held < len(cases)]) for seen, held in splits if len(held)]


def _bags(segmenter: Segmenter, cases: list[Case], path: Path, monitor: Monitor) -> dict[Case, Bag]:
    """Of the slides that have tissue. The features wait in a file, so that memory stays bounded."""
    places, rows = {}, 0
    for number, case in enumerate(cases):
        monitor.step("Reading the slides", number, len(cases))
        try:
            with open_slide(case.path, mpp=case.mpp) as slide:
                bag = bag_of(segmenter, slide, monitor.muted())
            with path.open("ab") as file:
                file.write(bag.features.tobytes())
        except SlideError as error:
            monitor.notice(f"Left out: {error}")
            continue
        except OSError as error:
            raise OutputError(f"{path}: cannot be written ({error.strerror}). Free some disk space.") from error
        places[case] = slice(rows, rows := rows + len(bag.cells)), bag.cells
    features = np.memmap(path, np.float16, "r").reshape(rows, -1) if rows else np.empty((0, 0), np.float16)
    return {case: Bag(features[span], cells) for case, (span, cells) in places.items()}
