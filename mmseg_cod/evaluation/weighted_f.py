"""The weighted F-measure: Margolin, Zelnik-Manor and Tal, "How to Evaluate Foreground Maps", CVPR 2014."""

import cv2
import numpy as np

EPS = float(np.spacing(1))

_RADIUS = 3  # of the 7x7 Gaussian
_GAUSSIAN = cv2.getGaussianKernel(2 * _RADIUS + 1, 5)
_HALF_LIFE = 5  # a false positive at distance d from the object has the weight 2 - 0.5 ** (d / 5)
_MAX_DISTANCE = 110  # beyond this distance, that weight is 2 within 3e-7


def _build_offset_table() -> np.ndarray:
    """(19, 8, 2): the (row, column) offsets of each squared length up to 18, leftmost and then topmost first.

    That is the order in which SciPy's distance transform breaks ties, which the published scores depend on.
    """
    table = np.zeros((2 * _RADIUS**2 + 1, 8, 2), np.intp)
    span = range(-_RADIUS - 1, _RADIUS + 2)
    for squared, row in enumerate(table):
        offsets = [(dy, dx) for dx in span for dy in span if dy * dy + dx * dx == squared]
        row[: len(offsets)] = np.reshape(offsets, (-1, 2))
    return table


_OFFSETS = _build_offset_table()


def compute_weighted_f(
    pred: np.ndarray, mask: np.ndarray, min_value: int, max_value: int, background_sum: float
) -> float:
    """Weighted F (beta = 1) of an (H, W) uint8 map against an (H, W) 0/1 uint8 mask that is not empty.

    ``min_value`` and ``max_value`` map to 0 and 1. ``background_sum`` is the stretched map's sum on the background.
    """
    object_region = _compute_bounding_box(mask, _MAX_DISTANCE)
    pred, mask = pred[object_region], mask[object_region]
    is_positive = pred > min_value
    active_region = _compute_bounding_box(is_positive.view(np.uint8) | mask, _RADIUS)
    pred, mask, is_positive = pred[active_region], mask[active_region], is_positive[active_region]
    background = mask ^ 1
    distance = _compute_distance_to_object(background)

    false_positive_indices = np.flatnonzero(is_positive & background.view(bool))
    discounts = np.exp2(distance.take(false_positive_indices) / -_HALF_LIFE) * (
        pred.take(false_positive_indices) - min_value
    )
    false_positive = 2 * background_sum - float(discounts.sum(dtype=float)) / (max_value - min_value)
    box = _compute_bounding_box(mask, _RADIUS)
    false_negative = _sum_foreground_errors(max_value - pred[box], mask[box], distance[box]) / (max_value - min_value)

    area = cv2.countNonZero(mask)
    true_positive = max(area - false_negative, 0)
    recall, precision = true_positive / area, true_positive / (true_positive + false_positive + EPS)
    return 2 * recall * precision / (recall + precision + EPS)


def _compute_bounding_box(image: np.ndarray, margin: int) -> tuple[slice, slice]:
    x, y, w, h = cv2.boundingRect(image)
    return np.s_[max(y - margin, 0) : y + h + margin, max(x - margin, 0) : x + w + margin]


def _compute_distance_to_object(background: np.ndarray) -> np.ndarray:
    """Compute exact Euclidean distances with Intel IPP disabled.

    With one thread, OpenCV would select IPP, which is slower and rounds differently. The setting is thread-local.
    """
    was_ipp_enabled = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        return cv2.distanceTransform(background, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    finally:
        cv2.ipp.setUseIPP(was_ipp_enabled)


def _sum_foreground_errors(error: np.ndarray, mask: np.ndarray, distance: np.ndarray) -> float:
    """Sum the foreground errors, each clamped to the Gaussian-weighted mean error of its neighborhood.

    A background pixel takes the error of its nearest foreground pixel. Only a border of the kernel's radius is read,
    and there each distance has at most eight candidate offsets.
    """
    pad = _RADIUS + 1
    border_indices = np.flatnonzero((distance > 0) & (distance < np.sqrt(len(_OFFSETS) - 0.5)))
    squared = np.rint(distance.take(border_indices) ** 2).astype(np.intp)
    width = mask.shape[1] + 2 * pad
    border_indices += (border_indices // mask.shape[1]) * 2 * pad + pad * width + pad
    error, mask = (cv2.copyMakeBorder(a, pad, pad, pad, pad, cv2.BORDER_CONSTANT) for a in (error, mask))
    offsets = _OFFSETS @ (width, 1)
    first = mask.take(border_indices[:, None] + offsets.take(squared, axis=0)).argmax(axis=1)
    error.put(border_indices, error.take(border_indices + offsets[squared, first]))

    blurred = cv2.sepFilter2D(error, cv2.CV_32F, _GAUSSIAN, _GAUSSIAN)
    error_indices = np.flatnonzero((error > 0) & mask.view(bool))
    return float(np.minimum(error.take(error_indices), blurred.take(error_indices)).sum(dtype=float))
