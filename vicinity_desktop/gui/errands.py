"""What the window has done in other processes. Each imports torch only once it is there, and none imports Qt."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vicinity_desktop.annotations.document import Document, open_slide
from vicinity_desktop.apart import Line
from vicinity_desktop.errors import Cancelled, MissingResolutionError, VicinityError
from vicinity_desktop.faults import explain_unexpected
from vicinity_desktop.inference.classification import Classifier, Verdict
from vicinity_desktop.inference.preannotation import is_preannotated, preannotate
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.learning import reports
from vicinity_desktop.learning.recipes import Recipe
from vicinity_desktop.learning.survey import Survey
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.networks.classifier_card import ClassifierFile
from vicinity_desktop.progress import Monitor, Progress
from vicinity_desktop.slides.slide import Slide

Slides = Mapping[Path, float | None]
"""Each with the resolution that was stated for it, if any."""


@dataclass(frozen=True)
class SlideDone:
    path: Path
    fault: str | None = None
    verdict: Verdict | None = None


def _each(doing: str, slides: Slides, work: Callable[[Slide, Monitor], Verdict | None], line: Line) -> None:
    for number, (path, mpp) in enumerate(slides.items()):

        def report(now: Progress, number: int = number) -> None:
            line.monitor.progress(
                Progress(f"{doing} {len(slides)} slides", number + now.done / (now.total or 1), len(slides))
            )

        monitor = replace(line.monitor, progress=report)
        monitor.step(doing)
        try:
            with open_slide(path, mpp=mpp) as slide:
                line.send(SlideDone(path, verdict=work(slide, monitor)))
        except Cancelled:
            raise
        except MissingResolutionError:
            line.send(SlideDone(path, f"{path}: its resolution is unknown. Open it once, and state it."))
        except Exception as error:
            line.send(SlideDone(path, str(error) if isinstance(error, VicinityError) else explain_unexpected(error)))


def segment_all(slides: Slides, model: ModelFile, device: str, request: Request, line: Line) -> None:
    segmenter = Segmenter(model, device=device)

    def work(slide: Slide, monitor: Monitor) -> None:
        with Document.open(slide.fingerprint) as document:
            if not is_preannotated(segmenter, slide, document, request):
                preannotate(segmenter, slide, document, request, monitor)
            if document.save_error:
                raise document.save_error

    _each("Segmenting", slides, work, line)


def classify_all(slides: Slides, model: Path, device: str, line: Line) -> None:
    _each("Classifying", slides, Classifier(ClassifierFile.open(model), device=device).classify, line)


def train(survey: Survey, path: Path, recipe: Recipe, line: Line) -> tuple[reports.Trained, bytes | None]:
    """With a picture of the scores."""
    began = time.monotonic()
    from vicinity_desktop.learning import training

    result = training.train(survey, path, recipe, began=began, monitor=line.monitor)
    return result, reports.picture(result.scores, result.start_scores) if result.scores else None


def train_classifier(table: Path, path: Path, options: dict[str, Any], line: Line) -> ClassifierFile:
    from vicinity_desktop.learning.cohorts import training

    return training.train_classifier(table, path, **options, monitor=line.monitor)
