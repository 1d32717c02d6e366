import numpy as np
import pytest
import shapely

from tests.support import DABS, shape_of, three_tissues, write_slide
from vicinity_desktop.annotations import edits
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.errors import TrainingDataError
from vicinity_desktop.inference.preannotation import preannotate
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.learning.labels import Outlines
from vicinity_desktop.learning.teaching.course import Course, lesson_from
from vicinity_desktop.learning.teaching.review import Doubt, Tour
from vicinity_desktop.memory.teaching import COARSE, FINE, SCORE_STEP
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import Monitor
from vicinity_desktop.slides.sample import sample_slide
from vicinity_desktop.slides.slide import Slide


@pytest.fixture
def slide(tmp_path):
    with Slide(write_slide(tmp_path / "thirds.tif", three_tissues())) as opened:
        yield opened


def lesson(segmenter, slide, *names):
    return lesson_from(segmenter, slide, Outlines([(dab, name) for name in names for dab in DABS[name].geoms]), [])


def share_of(tiles, name, third):
    return (shape_of(tiles, name) & shapely.box(192 * third, 0, 192 * third + 192, 256)).area / (192 * 256)


def test_a_few_dabs_outline_the_slide_without_the_network(slide, model):
    Segmenter(model).segment(slide)
    segmenter = Segmenter(model)
    taught = Course(only_drawn=True).with_lesson("a", lesson(segmenter, slide, *DABS)).taught(model)
    tiles = segmenter.with_model(taught).segment(slide)
    assert sorted(taught.card.class_names) == sorted(DABS) and segmenter.network.device_label is None
    assert min(share_of(tiles, name, third) for third, name in enumerate(DABS)) > 0.9


def test_lessons_add_up_and_survive_saving(tmp_path, slide, model):
    segmenter = Segmenter(model)
    first = (
        Course().with_lesson("a", lesson(segmenter, slide, "Pale")).save_model(model, tmp_path / "first.safetensors")
    )
    assert first.card.class_names == [*model.card.class_names, "Pale"] and first.network_digest == model.network_digest
    with Slide(write_slide(tmp_path / "other.tif", three_tissues(seed=5))) as other:
        course = Course.stored_in(first.path).with_lesson("b", lesson(segmenter, other, "Dark"))
    second = course.save_model(first, tmp_path / "second.safetensors")
    assert second.digest == course.taught(model).digest and b"thirds" not in second.path.read_bytes()
    tiles = Segmenter(second).segment(slide)
    assert share_of(tiles, "Pale", 0) > 0.7 and share_of(tiles, "Dark", 1) > 0.7


def test_one_drawn_class_cannot_stand_alone(slide, model):
    with pytest.raises(TrainingDataError, match="Only 'Pale'"):
        Course(only_drawn=True).with_lesson("a", lesson(Segmenter(model), slide, "Pale")).taught(model)


def test_a_class_that_was_not_corrected_keeps_its_chance_everywhere(tmp_path):
    starter = ModelFile.open()
    with Slide(sample_slide()) as sample:
        pixels = sample.read(500, 900, 1024, 512, downsample=1 / sample.mpp)
    with Slide(write_slide(tmp_path / "part.tif", pixels)) as slide:
        segmenter = Segmenter(starter)
        before = segmenter.segment(slide)
        renamed = max(starter.card.class_names, key=lambda name: shape_of(before, name).area)
        inner = shape_of(before, renamed).buffer(-40)
        dabs = [
            (inner.boundary.interpolate(share, normalized=True).buffer(10), "Mine") for share in (0.1, 0.3, 0.5, 0.7)
        ]
        taught = Course().with_lesson("a", lesson_from(segmenter, slide, Outlines(dabs), [])).taught(starter)
        after = segmenter.with_model(taught).segment(slide)
        untouched = taught.head.kept.any(axis=0)
        with segmenter.with_model(taught).open_memory(slide) as memory:
            scores, features = memory.for_teaching((1, 1))
            assert np.abs(memory.scores((1, 1))[:-1].astype(int) - scores)[untouched].max() * SCORE_STEP < 0.05
    assert len(features.stored) < 100_000 and features.samples(scores, np.arange(3)).shape == (3, FINE + COARSE + 7)
    assert shape_of(after, "Mine").area > 0.5 * shape_of(before, renamed).area and untouched.sum() >= 5
    others = [name for name in starter.card.class_names if name != renamed and shape_of(before, name).area > 5000]
    assert others and all(
        (shape_of(after, n) & shape_of(before, n)).area > 0.95 * shape_of(before, n).area for n in others
    )


def test_the_tour_visits_each_unreviewed_area_once(slide, model):
    segmenter, tour, visited = Segmenter(model), Tour(), []
    with Document.open(slide.fingerprint) as document, segmenter.open_memory(slide) as memory:
        preannotate(segmenter, slide, document)
        document.edit("Accept", lambda draft: edits.accept_within(draft, (0, 0, 256, 256)))
        doubt = Doubt.of(memory, segmenter.grid(slide), model.card)
        while picked := tour.next(doubt, memory, document.content, frozenset()):
            visited.append(picked)
            before = document.content.areas_px2()[picked.identity.class_name, True]
            document.edit("Accept", lambda draft, picked=picked: edits.accept(draft, [picked]))
            assert document.content.areas_px2()[picked.identity.class_name, True] - before == pytest.approx(
                picked.area_px2, abs=2
            )
    whole = shapely.union_all([picked.shape for picked in visited])
    assert whole.bounds[0] >= 256 and whole.area == pytest.approx(sum(picked.area_px2 for picked in visited), rel=1e-3)
    assert whole.area > 0.6 * 320 * 256 and max(picked.area_px2 for picked in visited) <= 128**2


def test_a_slide_unlike_the_training_data_is_named(tmp_path):
    with Slide(sample_slide()) as sample:
        pixels = sample.read(700, 1000, 256, 256, downsample=1 / sample.mpp)
    segmenter, glow = Segmenter(ModelFile.open()), (255 - pixels[..., 1:2]) * np.array([0.05, 0.3, 0.15])
    for name, picture, strange in (("he", pixels, False), ("glow", glow.astype(np.uint8), True)):
        notices = []
        with Slide(write_slide(tmp_path / f"{name}.tif", picture)) as slide:
            segmenter.segment(slide, monitor=Monitor(notice=notices.append))
        assert any("unlike any" in each and "Teach" in each for each in notices) == strange
