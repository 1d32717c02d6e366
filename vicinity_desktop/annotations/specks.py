"""A field of class scores as a map of labels without specks."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_ROUNDS = 8


def best_labels(field: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The argmax over the first axis, several times faster than numpy's for few classes."""
    best, labels = field.max(axis=0), np.zeros(field.shape[1:], np.uint8)
    for label in range(len(field) - 1, 0, -1):
        np.putmask(labels, field[label] == best, label)
    return labels


def absorb_specks(
    labels: NDArray[np.uint8], field: NDArray[np.float32], *, smallest: float, cut: NDArray[np.bool_]
) -> None:
    """Give each area of under `smallest` samples to its surroundings, in place.

    An area that reaches a sample of `cut` may go on beyond the map, and is kept.
    """
    for attempt in range(_ROUNDS):
        areas, sizes, owners = _connected_areas(labels)
        is_speck = sizes < smallest
        is_speck[areas[cut]] = False
        rows, cols = np.divmod(np.flatnonzero(is_speck.take(areas)), areas.shape[1])
        speck = areas[rows, cols]
        # Specks among specks join the larger, so that a cluster of them can add up to an area worth keeping.
        rank = np.where(is_speck, sizes + np.arange(len(sizes)) / len(sizes), np.inf)
        border = np.zeros((len(sizes), len(field)), np.int32)
        for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0)):
            beside = areas[(rows + down).clip(0, len(areas) - 1), (cols + across).clip(0, areas.shape[1] - 1)]
            larger = rank[beside] > rank[speck]
            np.add.at(border, (speck[larger], owners[beside[larger]]), 1 + 99 * ~is_speck[beside[larger]])
        movable = border[speck].sum(axis=1) > 0
        if not movable.any():
            return
        rows, cols, speck = rows[movable], cols[movable], speck[movable]
        if attempt == 0:  # let the scores divide a speck between its neighbours, which keeps their border smooth
            labels[rows, cols] = np.where(border[speck] > 0, field[:, rows, cols].T, -np.inf).argmax(axis=1)
        else:
            labels[rows, cols] = border.argmax(axis=1)[speck]


def _connected_areas(labels: NDArray[np.uint8]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each sample's area number, and each area's size and label."""
    areas = np.zeros(labels.shape, np.int32)
    owners: list[int] = []
    for label in range(int(labels.max()) + 1):
        if not (inside := labels == label).any():
            continue
        count, numbers = cv2.connectedComponents(inside.view(np.uint8), connectivity=4)
        np.add(numbers, len(owners) - 1, out=areas, where=inside)
        owners += [label] * (count - 1)
    return areas, np.bincount(areas.ravel()), np.array(owners)
