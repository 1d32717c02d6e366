"""How the same tissue could look in another laboratory."""

import cv2
import numpy as np
from numpy.typing import NDArray

from vicinity_desktop.slides.source import Pixels

# Rows: haematoxylin, eosin and a remainder, as optical densities in red, green and blue (Ruifrok and Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_UNMIX = np.linalg.inv(_STAINS)
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 4) / 259)


def stain_density(pixels: Pixels) -> NDArray[np.float64]:
    """Mean optical density of the stained pixels in red, green and blue, drawn toward a usual one if they are few."""
    densities = _DENSITY[pixels.reshape(-1, 3)]
    stained = densities[densities[:, 1] > 0.25]
    return np.asarray((stained.sum(axis=0) + 500 * np.array([0.4, 0.75, 0.35])) / (len(stained) + 500))


def scale_density(pixels: Pixels, gain: NDArray[np.float64]) -> Pixels:
    """Multiply the optical density of each channel."""
    table = np.clip(259 * np.exp(-_DENSITY[:, None] * gain) - 3.5, 0, 255).astype(np.uint8)
    return np.asarray(cv2.LUT(np.ascontiguousarray(pixels), table[None]), np.uint8)


def restain(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Other amounts and hues of both stains, another lamp, another camera."""
    amounts = np.exp(rng.normal(0, 0.2, 3) + rng.normal(0, 0.15))
    mixing = _UNMIX @ (amounts[:, None] * (_STAINS + rng.normal(0, 0.06, (3, 3))))
    saturation = np.exp(rng.normal(-0.05, 0.2))
    mixing = mixing @ (saturation * np.eye(3) + (1 - saturation) / 3)
    density = cv2.transform(cv2.LUT(pixels, _DENSITY), mixing.T)
    lamp = 259 * (rng.uniform(0.9, 1.03) + rng.normal(0, 0.012, 3))
    image = cv2.transform(cv2.exp(-density), np.column_stack([np.diag(lamp), np.full(3, -4.0)]))
    if (optics := rng.random()) < 0.5:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.1))
        image = blurred if optics < 0.3 else cv2.addWeighted(image, 1.7, blurred, -0.7, 0)
    if rng.random() < 0.2:
        image = cv2.scaleAdd(np.asarray(rng.standard_normal(image.shape, np.float32)), rng.uniform(1, 6), image)
    result = np.clip(image + 0.5, 0, 255).astype(np.uint8)
    if rng.random() < 0.25:
        _, encoded = cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)
    return np.asarray(result)


def jitter(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Colour jitter: another brightness, contrast, saturation and hue."""
    brightness, contrast, saturation = rng.uniform(0.85, 1.15, 3)
    about_grey = cv2.Rodrigues(np.full(3, rng.uniform(-0.15, 0.15)))[0]
    mixing = brightness * contrast * about_grey @ (saturation * np.eye(3) + (1 - saturation) / 3)
    offset = np.full(3, brightness * (1 - contrast) * pixels[::4, ::4].mean())
    return np.asarray(cv2.transform(pixels, np.column_stack([mixing, offset])), np.uint8)


def defocus(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Too blurred to classify alone, so that the network has a reason to consult the neighbours."""
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(2, 7)), np.uint8)
