"""Local corrections of a probability map, and their alpha blending at any resolution."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from mmseg_cod.predict.windows import Rectangle

_BLOCK_SIDE = 1024  # bounds the temporary arrays, since the target can have 150 million pixels


class Patch(NamedTuple):
    box: Rectangle
    probability: np.ndarray  # (h, w) float32, covering ``box``
    weight: np.ndarray | None = None  # (h, w) float32 in [0, 1]. None is 1 everywhere.


def blend_patches(target: np.ndarray, target_box: Rectangle, patches: Iterable[Patch]) -> np.ndarray:
    """Blend ``patches``, in order and in place, into the float32 map ``target``, which covers ``target_box``."""
    for box, probability, weight in patches:
        if not box.intersects(target_box):
            continue
        corners = (np.reshape(box, (2, 2)) - target_box[:2]) * target.shape / target_box.size  # in target pixels
        (top, left), (bottom, right) = np.clip(corners.round(), 0, target.shape).astype(int)
        scale = probability.shape / (corners[1] - corners[0])
        for row, column in product(range(top, bottom, _BLOCK_SIDE), range(left, right, _BLOCK_SIDE)):
            block = target[row : min(row + _BLOCK_SIDE, bottom), column : min(column + _BLOCK_SIDE, right)]
            offset = (np.array([row, column]) + 0.5 - corners[0]) * scale - 0.5
            values = _resample_map(probability, scale, offset, block.shape)
            if weight is not None:
                values = block + (values - block) * _resample_map(weight, scale, offset, block.shape)
            np.clip(values, 0, 1, out=block)
    return target


def render_patches(patches: Iterable[Patch], box: Rectangle, size: tuple[int, ...]) -> np.ndarray:
    """Blend ``patches`` into a new map of zeros, which has ``size`` and covers ``box``."""
    return blend_patches(np.zeros(size, np.float32), box, patches)


def _resample_map(values: np.ndarray, scale: np.ndarray, offset: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Interpolate ``values`` at ``index * scale + offset`` for each (row, column) index of an array of ``size``."""
    matrix = np.array([[scale[1], 0, offset[1]], [0, scale[0], offset[0]]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
