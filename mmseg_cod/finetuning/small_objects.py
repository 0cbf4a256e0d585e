"""Cutting an image with small objects into the windows in which ``--min-object-size`` would see them."""

import cv2
import numpy as np

from mmseg_cod.predict.windows import MIN_OBJECT_SIZE, compute_window_side

Window = tuple[slice, slice]

SMALL_OBJECT_FRACTION = 1 / 16  # of the image's long side: two patches of a 512 px input
_MIN_AREA_FRACTION = 0.05  # of the largest component; smaller ones are fragments of an outline
_MAX_OBJECT_WINDOW_COUNT = 6
_CANDIDATE_COUNT = 20


def find_small_objects(mask: np.ndarray) -> np.ndarray:
    """Return the (N, 4) left, top, width and height of the objects. N is 0 unless all of them are small."""
    statistics = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    areas = statistics[:, cv2.CC_STAT_AREA]
    boxes = statistics[areas >= _MIN_AREA_FRACTION * areas.max(initial=0), :4]
    length = int(boxes[:, 2:].max(initial=0))
    is_small = length < SMALL_OBJECT_FRACTION * max(mask.shape) and _compute_side(length) < max(mask.shape) / 2
    return boxes if is_small else boxes[:0]


def _compute_side(object_length: float) -> int:
    return compute_window_side(max(float(object_length), MIN_OBJECT_SIZE))


def _clip_window(start: np.ndarray, side: int, shape: tuple[int, ...]) -> Window:
    top, left = np.clip(start, 0, np.maximum(np.subtract(shape, side), 0)).astype(int)
    return np.s_[top : top + side, left : left + side]


def sample_object_windows(
    boxes: np.ndarray, shape: tuple[int, ...], min_count: int, rng: np.random.Generator
) -> list[Window]:
    """At least ``min_count`` windows that each contain one of ``boxes``.

    The search sees an object in its own window side or, with a lower ``--min-object-size``, in a smaller one.
    """
    windows = []
    for index in np.resize(rng.permutation(len(boxes)), np.clip(len(boxes), min_count, _MAX_OBJECT_WINDOW_COUNT)):
        start, size = boxes[index, 1::-1], boxes[index, :1:-1]
        side = _compute_side(size.max() * rng.uniform(0.6, 1))
        windows.append(_clip_window(start - (side - size) * rng.uniform(0.15, 0.85, 2), side, shape))
    return windows


def sample_empty_windows(mask: np.ndarray, object_length: float, rng: np.random.Generator) -> list[Window]:
    """Up to two object-free windows: one at the scale of ``object_length``, and one at a coarser scale."""
    windows = []
    for side in (_compute_side(object_length), _compute_side(object_length * rng.uniform(2, 6))):
        starts = rng.uniform(size=(_CANDIDATE_COUNT, 2)) * np.subtract(mask.shape, side)
        candidates = (_clip_window(start, side, mask.shape) for start in starts)
        windows += [window for window in candidates if not mask[window].any()][:1]
    return windows
