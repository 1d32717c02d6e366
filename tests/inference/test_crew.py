import os
import time
from contextlib import closing
from functools import partial

import pytest

from vicinity_desktop.apart import Apart
from vicinity_desktop.inference import crew, outlining
from vicinity_desktop.inference.contours import Contours
from vicinity_desktop.inference.segmentation import Request, Segmenter
from vicinity_desktop.progress import UNWATCHED
from vicinity_desktop.slides.slide import Slide


@pytest.fixture
def one_helper(monkeypatch):
    monkeypatch.setattr(crew, "usable_cores", lambda: 16)
    monkeypatch.setattr(crew, "_MOST_HELPERS", 1)


def helper_of(hired):
    deadline = time.monotonic() + 60
    while (process := hired.call(os.getpid)) == os.getpid():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return process


def test_helpers_trace_the_same_outlines(one_helper, model, slide_path, monkeypatch):
    def outlines(slide):
        return [(tile.frame, dict(tile.outlines)) for tile in segmenter.segment(slide, Request(remember=False))]

    segmenter, traced_here = Segmenter(model), []
    with Slide(slide_path) as slide:
        alone = outlines(slide)
        monkeypatch.setattr(outlining, "_BLOCKS_WORTH_A_CREW", 1)
        outlines(slide)
        helper_of(segmenter._crew)
        with_glass = Contours._with_glass
        monkeypatch.setattr(Contours, "_with_glass", lambda *given: traced_here.append(1) or with_glass(*given))
        assert outlines(slide) == alone
    segmenter.close()
    assert len(traced_here) < len(alone)


def fatal_elsewhere(process):
    return os.getpid() == process or os._exit(1)


def test_the_caller_does_the_work_of_a_helper_that_died(one_helper):
    hired = crew.Crew()
    hired.hire(int)
    helper_of(hired)
    assert hired.call(partial(fatal_elsewhere, os.getpid())) is True
    assert hired.call(os.getpid) == os.getpid()
    hired.dismiss()


def has_a_helper(_):
    crew.usable_cores, crew._MOST_HELPERS = lambda: 16, 1
    hired = crew.Crew()
    hired.hire(int)
    return helper_of(hired) != os.getpid()


def test_the_windows_process_can_have_helpers():
    with closing(Apart()) as apart:
        assert apart.call(has_a_helper, UNWATCHED)
