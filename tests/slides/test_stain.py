import numpy as np
import pytest

from tests.support import GLASS
from vicinity_desktop.slides.stain import Stain, normaliser


def stained(stain, seed=0):
    amounts = np.random.default_rng(seed).uniform(0, 1, (1, 512, 512, 2)) ** 2
    return (256 * np.exp(-amounts @ stain.rows) - 0.5).astype(np.uint8)


def normalised(pixels):
    return normaliser(lambda _: pixels, np.ones((1, 1), bool), Stain())(pixels).astype(int)


def test_two_laboratories_come_out_alike():
    first, second = stained(Stain((0.9, 1.0, 0.45), (0.25, 1.2, 0.5))), stained(Stain((1.3, 1.9, 1.2), (0.3, 0.7, 0.5)))
    assert np.abs(normalised(first) - normalised(second)).mean() < 0.3 * np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("speck", [0, 2, 20])
def test_nearly_empty_glass_is_left_nearly_as_it_is(speck):
    pixels = np.full((1, 512, 512, 3), GLASS, np.uint8)
    pixels[0, :speck, :speck] = stained(Stain((0.4, 0.5, 0.3), (0.2, 0.5, 0.3)))[0, :speck, :speck]
    assert np.abs(normalised(pixels) - pixels).max() < 8
