import numpy as np

from tests.support import smooth_noise
from vicinity_desktop.inference.stitching import stitch


def test_patches_that_disagree_leave_no_grid():
    rng, side, count = np.random.default_rng(0), 64, 10
    truth = np.stack([smooth_noise(side * count, side * count, 30, seed) for seed in range(3)])
    biased = truth + np.kron(rng.normal(0, 0.5, (3, count, count)), np.ones((side, side)))
    steps = (128 - 24 * biased).clip(0, 255).astype(np.uint8)

    def excess_on_borders(labels):
        changes = (labels[:, 1:] != labels[:, :-1]).mean(axis=0)
        return changes[side - 1 :: side].mean() / changes.mean()

    def scores_of(cell):
        return steps[:, cell[1] * side :, cell[0] * side :][:, :side, :side]

    field, _ = stitch(scores_of, range(side * count), range(side * count), classes=3, patch_size=256)
    assert excess_on_borders(steps.argmin(axis=0)) > 5
    assert max(excess_on_borders(labels) for labels in (field.argmax(axis=0), field.argmax(axis=0).T)) < 1.5
