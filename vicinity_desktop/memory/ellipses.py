"""The bivariate normal that best fits an attention map, and its 90% contour."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_CHI_SQUARED_90 = 4.605
_NARROWEST = 0.25  # a deviation in patches; anything narrower falls between the slots
_ITERATIONS = 40
_OFF_TISSUE_PENALTY = 3


@dataclass(frozen=True)
class Ellipse:
    """In patches, from the centre of the attending patch, with y down."""

    x: float
    y: float
    semi_major: float
    semi_minor: float
    angle: float
    """Of the major axis, in radians from x toward y."""

    @property
    def reach(self) -> float:
        """The radius of a circle of the same area."""
        return float(np.sqrt(self.semi_major * self.semi_minor))


def fit_ellipses(maps: NDArray[np.floating], present: NDArray[np.bool_]) -> list[Ellipse]:
    """Least squares over the present slots of N maps, each side × side and not all zero.

    Absent slots are left out. Counted as zeros, they would push the fit away from the tissue's edge.
    """
    count, side = maps.shape[:2]
    ys, xs = np.mgrid[:side, :side].reshape(2, -1) - side // 2
    weights = present.reshape(count, -1).astype(float)
    target = maps.reshape(count, -1) * weights
    target /= target.max(axis=1, keepdims=True)
    # A broad start from the moments and a narrow one at the peak: either alone can end in a poor minimum.
    shares = target / target.sum(axis=1, keepdims=True)
    x, y, peak, ones = shares @ xs, shares @ ys, target.argmax(axis=1), np.ones(count)
    spread_x, spread_y = (
        np.sqrt((shares * (axis - mean[:, None]) ** 2).sum(axis=1) + 0.1) for axis, mean in ((xs, x), (ys, y))
    )
    broad = np.column_stack([(shares * target).sum(axis=1), x, y, 1 / spread_x, 0 * ones, 1 / spread_y])
    narrow = np.column_stack([ones, xs[peak], ys[peak], ones, 0 * ones, ones])
    # A noisy map that rises toward the tissue's edge is fitted a little better by a centre far out on the glass.
    # The centre leaves the span of the present slots only for a fit that is much better.
    slots, inside = np.column_stack([xs, ys]), weights[..., None] > 0
    span = np.stack([np.where(inside, slots, side).min(axis=1) - 0.5, np.where(inside, slots, -side).max(axis=1) + 0.5])
    anywhere = np.broadcast_to(np.reshape([-side / 2, side / 2], (2, 1, 1)), span.shape)
    starts, limits = np.vstack([broad, narrow, broad]), np.hstack([span, span, anywhere])
    fits, errors = _descend(starts, limits, np.tile(target, (3, 1)), np.tile(weights, (3, 1)), xs, ys)
    best = (errors.reshape(3, count) * [[1], [1.001], [_OFF_TISSUE_PENALTY]]).argmin(axis=0)
    _, x, y, a, b, c = fits[best * count + np.arange(count)].T

    precisions, axes = np.linalg.eigh(np.stack([a * a, a * b, a * b, b * b + c * c], axis=-1).reshape(-1, 2, 2))
    semi_axes = np.sqrt(_CHI_SQUARED_90) * np.clip(precisions.clip(min=1e-12) ** -0.5, _NARROWEST, side / 2)
    angles = np.arctan2(axes[:, 1, 0], axes[:, 0, 0]) % np.pi
    return [Ellipse(*values) for values in np.column_stack([x, y, semi_axes, angles]).tolist()]


def _descend(
    fits: Array, centre_limits: Array, target: Array, weights: Array, xs: Array, ys: Array
) -> tuple[Array, Array]:
    """Levenberg-Marquardt on many fits at once. A fit is height, x, y, and the Cholesky factor of the precision."""
    edge, sharpest = xs.max() + 0.5, 1 / _NARROWEST
    lowest = np.tile([1e-3, 0, 0, 0.5 / edge, -sharpest, 0.5 / edge], (len(fits), 1))
    highest = np.tile([1e3, 0, 0, sharpest, sharpest, sharpest], (len(fits), 1))
    lowest[:, 1:3], highest[:, 1:3] = centre_limits

    def evaluate(values: Array, rows: NDArray[np.intp]) -> tuple[Array, Array, Array]:
        height, x, y, a, b, c = values.T[..., None]
        dx, dy = xs - x, ys - y
        u, v = a * dx + b * dy, c * dy
        model = height * np.exp(-(u * u + v * v).clip(max=80) / 2) * weights[rows]
        mu, mv = model * u, model * v
        slopes = np.stack([model / height, mu * a, mu * b + mv * c, -mu * dx, -mu * dy, -mv * dy], axis=1)
        residuals = target[rows] - model
        return (residuals**2).sum(axis=1), slopes @ slopes.swapaxes(1, 2), slopes @ residuals[..., None]

    fits, active, damping = fits.clip(lowest, highest), np.arange(len(fits)), np.full(len(fits), 1e-2)
    errors, curvature, gradient = evaluate(fits, active)
    for _ in range(_ITERATIONS):
        damped = curvature[active] + np.eye(6) * damping[active, None, None] * (curvature[active] + 1e-4)
        trial = (fits[active] + np.linalg.solve(damped, gradient[active])[..., 0]).clip(lowest[active], highest[active])
        results = evaluate(trial, active)
        better = results[0] < errors[active]
        settled = np.abs(results[0] - errors[active]) <= 1e-4 * errors[active] + 1e-12
        for kept, new in zip((fits, errors, curvature, gradient), (trial, *results), strict=True):
            kept[active[better]] = new[better]
        damping[active] *= np.where(better, 0.3, 6)
        if not len(active := active[~settled]):
            break
    return fits, errors
