import cv2
import numpy as np
import pytest

from tests.support import GLASS, tissue_pixels
from vicinity_desktop.slides.tissue import tissue_mask


@pytest.fixture
def overview():
    """Glass with one block of tissue, at 8 µm/px."""
    pixels = (GLASS + np.random.default_rng(0).normal(0, 1, (500, 700, 1))).astype(np.uint8)
    pixels[100:300, 100:300] = tissue_pixels(200, 200)
    return pixels


def test_glass_goes_and_tissue_stays(overview):
    mask = tissue_mask(overview, 8)
    assert mask[102:298, 102:298].all()
    assert mask.sum() < 204**2


def test_an_image_that_is_all_tissue_is_kept_whole():
    assert tissue_mask(tissue_pixels(90, 60), 8).all()


def test_pale_tissue_and_fat_are_kept(overview):
    overview[350:450, 100:200] = (240, 226, 238)
    overview[100:300:8, 400:600] = overview[100:300, 400:600:8] = (232, 218, 230)
    mask = tissue_mask(overview, 8)
    assert mask[355:445, 105:195].all() and mask[110:290, 410:590].all()


def test_loose_fat_cells_are_kept_and_grey_scratches_are_not(overview):
    cv2.circle(overview, (500, 200), 6, (234, 224, 234), 1)
    cv2.line(overview, (350, 400), (650, 430), (170, 169, 171), 1)
    mask = tissue_mask(overview, 8)
    assert mask[194:206, 494:506].all() and not mask[380:].any()


def test_blood_in_tissue_is_not_a_red_pen(overview):
    overview[150:250, 150:250] = 190, 35, 45
    assert tissue_mask(overview, 8)[150:250, 150:250].all()


def test_a_lumen_is_left_to_the_model_and_a_large_hole_is_not(overview):
    overview[110:135, 110:135] = overview[180:280, 180:280] = GLASS
    mask = tissue_mask(overview, 8)
    assert mask[122, 122] and not mask[230, 230]


@pytest.mark.parametrize("ink", [(20, 20, 25), (30, 120, 90), (30, 70, 180), (210, 40, 50)])
def test_pen_marks_and_borders_go(overview, ink):
    cv2.circle(overview, (520, 250), 110, ink, 40)
    overview[:, -25:] = overview[:12] = 0
    mask = tissue_mask(overview, 8)
    assert mask[102:298, 102:298].all() and not mask[:, 330:].any() and not mask[:60].any()
