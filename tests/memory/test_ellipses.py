import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vicinity_desktop.memory.ellipses import fit_ellipses

YS, XS = np.mgrid[-8:9, -8:9]
AROUND = (XS != 0) | (YS != 0)
MASKS = {"whole": AROUND, "straight edge": AROUND & (XS <= 1), "corner": AROUND & (XS + YS <= 2) & (YS >= -3)}


def gaussian(x, y, major, minor, angle):
    along = (XS - x) * np.cos(angle) + (YS - y) * np.sin(angle)
    across = (YS - y) * np.cos(angle) - (XS - x) * np.sin(angle)
    return np.exp(-((along / major) ** 2 + (across / minor) ** 2) / 2)


@pytest.mark.parametrize("mask", MASKS)
@given(st.floats(-3, 2), st.floats(-2, 2), st.floats(2.2, 4), st.floats(1, 1.8), st.floats(0, np.pi))
def test_a_known_gaussian_is_recovered(mask, x, y, major, minor, angle):
    weights = gaussian(x, y, major, minor, angle) * MASKS[mask]
    (fit,) = fit_ellipses((weights / weights.sum())[None], MASKS[mask][None])
    assert (fit.x, fit.y) == pytest.approx((x, y), abs=0.05)
    assert (fit.semi_major, fit.semi_minor) == pytest.approx(np.sqrt(4.605) * np.array([major, minor]), rel=0.02)
    assert abs(np.sin(fit.angle - angle)) < 0.02


def test_noise_on_a_scrap_of_tissue_does_not_point_far_onto_the_glass():
    present = AROUND & (abs(XS) <= 2) & (abs(YS) <= 3)
    maps = np.random.default_rng(0).exponential(size=(30, 17, 17)) * np.exp(XS / 3) * present
    assert max(abs(fit.x) for fit in fit_ellipses(maps, np.tile(present, (30, 1, 1)))) <= 2.5


def test_a_single_neighbour_gives_a_small_ellipse_on_it():
    present = (XS == 3) & (YS == -1)
    (fit,) = fit_ellipses(present[None].astype(float), present[None])
    assert (fit.x, fit.y) == pytest.approx((3, -1), abs=0.1) and fit.reach < 2.5
