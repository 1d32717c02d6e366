"""All that a model has been taught, slide by slide, and the model that results."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import shapely

from vicinity_desktop.annotations.classes import TissueClass, folded
from vicinity_desktop.errors import ModelError, TrainingDataError
from vicinity_desktop.files import data_folder, write_atomically
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.learning.labels import UNLABELLED, Outlines
from vicinity_desktop.learning.teaching.lessons import Lesson, patches_under, take_lesson
from vicinity_desktop.learning.teaching.ridge import fit_head
from vicinity_desktop.memory.slide_memory import rebuilding
from vicinity_desktop.networks.card import ModelFile, classes_from, save_with_part
from vicinity_desktop.networks.container import TAUGHT, Tensors, explained, metadata, prefixed, read_part
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide

_ARRAYS = ("examples", "labels", "pool")
_LARGEST_POOL, _MOST_EXAMPLES_A_CLASS = 8192, 4096


@dataclass(frozen=True, eq=False)
class Course:
    lessons: Mapping[str, Lesson] = field(default_factory=dict)
    """By a name, such as the fingerprint of their slide, which is then taught anew rather than twice."""
    only_drawn: bool = False

    @classmethod
    def stored_in(cls, path: Path) -> Course:
        if (part := read_part(path, TAUGHT)) is None:
            return cls()
        facts, tensors = part
        with explained(path):
            lessons = {
                slide: Lesson(
                    classes=classes_from(each["classes"]),
                    strange=each["strange"],
                    **{key: tensors[f"{slide}.{key}"] for key in _ARRAYS},
                )
                for slide, each in facts["lessons"].items()
            }
            return cls(lessons, facts["only_drawn"])

    @property
    def drawn(self) -> list[TissueClass]:
        """Names that differ only in case or spacing are one class."""
        classes = [each for slide in sorted(self.lessons) for each in self.lessons[slide].classes]
        return list({folded(each.name): each for each in reversed(classes)}.values())[::-1]

    def with_lesson(self, slide: str, lesson: Lesson | None) -> Course:
        others = {other: each for other, each in self.lessons.items() if other != slide}
        return replace(self, lessons=others | ({slide: lesson} if lesson else {}))

    def taught(self, model: ModelFile) -> ModelFile:
        """The model's network with a head fitted to these lessons. It lives in memory until it is saved."""
        if not self.lessons:
            return model.untaught
        own, drawn = model.network_card, {folded(each.name): each for each in self.drawn}
        if self.only_drawn and len(drawn) < 2:
            raise TrainingDataError(
                f"Only '{self.drawn[0].name}' is drawn, so it would cover all tissue. "
                "Draw a second class, or keep the model's other classes."
            )
        classes = drawn if self.only_drawn else {folded(each.name): each for each in own.classes} | drawn
        if len(classes) >= UNLABELLED:
            raise TrainingDataError(f"{len(classes)} classes are too many to teach. Merge them to under 255.")
        names, rng = list(classes), np.random.default_rng(0)
        lessons = [self.lessons[slide] for slide in sorted(self.lessons)]
        labels = np.concatenate(
            [np.array([names.index(folded(c.name)) for c in each.classes])[each.labels] for each in lessons]
        )
        used = rng.random(len(labels)) * np.bincount(labels)[labels] < _MOST_EXAMPLES_A_CLASS
        head = fit_head(
            np.concatenate([each.examples for each in lessons])[used].astype(np.float32),
            labels[used],
            np.concatenate(
                [each.pool[:: -(-len(lessons) * len(each.pool) // _LARGEST_POOL) or 1] for each in lessons],
                dtype=np.float32,
            ),
            class_of=None if self.only_drawn else np.array([names.index(folded(name)) for name in own.class_names]),
            class_count=len(classes),
        )
        background = classes.get(folded(own.background or "Background"))
        strange = any(each.strange for each in lessons)
        return model.with_head(
            head, tuple(classes.values()), background.name if background else None, anything_goes=strange
        )

    def _part(self) -> tuple[dict[str, Any], Tensors]:
        lessons = self.lessons.items()
        facts = {
            slide: {"classes": [asdict(c) for c in each.classes], "strange": each.strange} for slide, each in lessons
        }
        tensors = {f"{slide}.{key}": getattr(each, key) for slide, each in lessons for key in _ARRAYS}
        return {"lessons": facts, "only_drawn": self.only_drawn}, tensors

    def save_model(self, model: ModelFile, path: Path, *, overwrite: bool = False) -> ModelFile:
        """One file with the network, the head and the lessons, so that it can be taught further."""
        taught, (facts, tensors) = self.taught(model), self._part()
        assert taught.head, "there is a lesson"
        facts |= {"classes": [asdict(each) for each in taught.card.classes], "background": taught.card.background}
        save_with_part(model, TAUGHT, facts, tensors | vars(taught.head), path, overwrite=overwrite)
        return ModelFile.open(path)

    def keep(self, model: ModelFile) -> None:
        """Store the lessons alone in the user's data folder, as what this model has been taught since it was saved."""
        facts, tensors = self._part()
        stored = safetensors.numpy.save(prefixed(TAUGHT, tensors), metadata({TAUGHT: facts}))
        write_atomically(_kept_path(model), stored, overwrite=True)

    @classmethod
    def kept_for(cls, model: ModelFile, monitor: Monitor = UNWATCHED) -> Course:
        """What `keep` stored, or else what the model's file holds. Lessons that cannot be read are set aside."""
        if (path := _kept_path(model)).exists():
            try:
                return cls.stored_in(path)
            except ModelError:
                aside = path.rename(path.with_name(f"{path.stem}.unreadable-{uuid.uuid4().hex[:6]}"))
                monitor.notice(
                    f"The unsaved lessons cannot be read, and are kept as {aside}. Press Teach on each slide again."
                )
        return cls.stored_in(model.path)

    @staticmethod
    def is_kept_for(model: ModelFile) -> bool:
        return _kept_path(model).exists()

    @staticmethod
    def drop_kept(model: ModelFile) -> None:
        _kept_path(model).unlink(missing_ok=True)


def _kept_path(model: ModelFile) -> Path:
    return data_folder() / "lessons" / f"{model.digest}.safetensors"


@rebuilding
def lesson_from(
    segmenter: Segmenter, slide: Slide, outlines: Outlines, classes: Sequence[TissueClass], monitor: Monitor = UNWATCHED
) -> Lesson | None:
    """The network runs only if the memory lacks a patch under the regions, and then only around those."""
    grid = segmenter.grid(slide)
    with segmenter.open_memory(slide) as memory:
        wanted = {cell for cells in patches_under(outlines, grid).values() for cell in cells} - memory.decoded_cells()
        if tissue := memory.tissue() if wanted else None:
            patches = tissue.patches(grid)
            wanted = {(col, row) for col, row in wanted if patches[row, col]}
        if wanted:
            segmenter.run(
                slide, Request(area_px=shapely.union_all([shapely.box(*grid.box_px(cell)) for cell in wanted])), monitor
            )
        return take_lesson(
            memory,
            grid,
            outlines,
            classes,
            strange=segmenter.with_model(segmenter.model.untaught).finds_strange(memory),
        )
