"""The measures of one map against its mask, as PySODMetrics defines them.

S: Fan et al., "Structure-measure", ICCV 2017. E: Fan et al., "Enhanced-alignment Measure", IJCAI 2018.
Except for weighted F and Boundary IoU, they depend only on the foreground and background histograms of the map in
each of S's four quadrants, so the pixels are counted once and all further arithmetic is on 256 bins.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from mmseg_cod.evaluation.boundary_iou import compute_boundary_iou
from mmseg_cod.evaluation.weighted_f import EPS, compute_weighted_f

_BETA_SQUARED = 0.3
_UINT8_VALUES = np.arange(256)
_MAX_EXACT_COUNT = 2**24  # OpenCV returns counts as float32


@dataclass(frozen=True, slots=True, eq=False)
class ImageScore:
    """The statistics of one image, about 2 KB. `summary.summarise` aggregates any number of them."""

    S: float
    wF: float
    MAE: float
    counts: np.ndarray
    """(2, 258) uint32: the true positive and false positive counts at the thresholds 0 to 255, at the adaptive
    threshold, and above 0.5."""
    positive_fraction: float
    """The fraction of pixels that are at least 128 in the unstretched map."""
    raw_dice: float
    """The Dice coefficient of those pixels and the mask."""
    boundary_iou: float
    """Of the pixels above 0.5 in the stretched map."""

    @property
    def object_area(self) -> float:
        """The fraction of the mask's pixels that are foreground."""
        return float(self.counts[0, 0] / self.counts[:, 0].sum())

    @property
    def is_empty(self) -> bool:
        """Whether the mask has no object."""
        return not self.counts[0, 0]


CURVE, ADAPTIVE, HALF = slice(256), 256, 257
"""The column indices of each threshold type in `ImageScore.counts`."""


def score_image(pred: np.ndarray, mask: np.ndarray) -> ImageScore:
    """Score an (H, W) uint8 map against an (H, W) bool mask. The map is stretched to [0, 1] first."""
    if pred.dtype != np.uint8 or mask.dtype != bool or pred.ndim != 2 or pred.shape != mask.shape:
        raise ValueError(
            f"Expected a uint8 map and a bool mask of one (H, W) shape, got {pred.dtype} {pred.shape} "
            f"and {mask.dtype} {mask.shape}."
        )
    pred = np.ascontiguousarray(pred)
    mask = np.ascontiguousarray(mask).view(np.uint8)
    if mask.max() > 1:  # the bool arrays that Pillow creates store true as 255
        mask = np.minimum(mask, 1)
    quadrants = _split_quadrants(mask)
    joint = np.stack(
        [_compute_joint_histogram(pred[quadrant], mask[quadrant]) for quadrant in quadrants]
    )  # (4, 2, 256)
    background, foreground = histogram = joint.sum(axis=0)
    total = background + foreground
    min_value, max_value = np.flatnonzero(total)[[0, -1]].tolist()
    if min_value == max_value:  # a constant map is not stretched
        min_value, max_value = 0, 255
    values = ((_UINT8_VALUES / 255 - min_value / 255) / (max_value / 255 - min_value / 255)).clip(0, 1)
    mean = total @ values / pred.size
    area = foreground.sum()
    background_sum = background @ values

    if area in (0, pred.size):
        structure = mean if area else 1 - mean
    else:
        objects = area * _compute_object_score(foreground, values)
        objects += (pred.size - area) * _compute_object_score(background, 1 - values)
        regions = sum(
            counts.sum() * _compute_similarity(counts, values, pred, quadrant)
            for counts, quadrant in zip(joint, quadrants, strict=True)
            if counts.any()
        )
        structure = max(0, (objects + regions) / (2 * pred.size))

    # `values` is monotonic, so each threshold selects all bins from some first index upwards.
    first_bins = np.empty(258, np.intp)
    first_bins[CURVE] = np.searchsorted((values * 255).astype(np.uint8), _UINT8_VALUES)
    first_bins[ADAPTIVE] = np.searchsorted(values, min(2 * mean, 1))
    first_bins[HALF] = np.searchsorted(values, 0.5, side="right")
    cumulative_counts = np.zeros((2, 257), np.uint32)
    cumulative_counts[:, :256] = histogram[::-1, ::-1].cumsum(axis=1)[:, ::-1]
    positive_count = total[128:].sum()
    return ImageScore(
        S=float(structure),
        wF=compute_weighted_f(pred, mask, min_value, max_value, float(background_sum)) if area else 0.0,
        MAE=float((background_sum + foreground @ (1 - values)) / pred.size),
        counts=cumulative_counts[:, first_bins],
        positive_fraction=float(positive_count / pred.size),
        raw_dice=float(2 * foreground[128:].sum() / max(area + positive_count, 1)),
        boundary_iou=compute_boundary_iou((pred >= int(first_bins[HALF])).view(np.uint8), mask) if area else 0.0,
    )


def compute_threshold_measures(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return precision, recall, F, E, Dice and IoU, each (N, 258), from N stacked `ImageScore.counts`."""
    true_positives, false_positives = counts[:, 0].astype(float), counts[:, 1].astype(float)
    area, background_area = true_positives[:, :1], false_positives[:, :1]  # threshold 0 selects every pixel
    size, selected = area + background_area, true_positives + false_positives

    def compute_alignment(predicted: int, actual: int) -> np.ndarray:
        a, g = predicted - selected / size, actual - area / size
        return (1 + 2 * a * g / (a * a + g * g + EPS)) ** 2 / 4

    enhanced = true_positives * compute_alignment(1, 1) + false_positives * compute_alignment(1, 0)
    enhanced += (area - true_positives) * compute_alignment(0, 1) + (
        background_area - false_positives
    ) * compute_alignment(0, 0)
    enhanced = np.where(area == 0, size - selected, np.where(background_area == 0, selected, enhanced))
    return {
        "precision": true_positives / np.maximum(selected, 1),
        "recall": true_positives / np.maximum(area, 1),
        "F": (1 + _BETA_SQUARED) * true_positives / np.maximum(_BETA_SQUARED * area + selected, EPS),
        "E": enhanced / np.maximum(size - 1, 1),
        "Dice": 2 * true_positives / np.maximum(area + selected, 1),
        "IoU": true_positives / np.maximum(area + false_positives, 1),
    }


def _split_quadrants(mask: np.ndarray) -> list[tuple[slice, slice]]:
    """Split at the object's centroid, whose row and column belong to the top left quadrant."""
    x, y, w, h = cv2.boundingRect(mask)
    if w:
        box = mask[y : y + h, x : x + w]
        rows, columns = (cv2.reduce(box, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (1, 0))
        area = int(rows.sum())
        y = round(int(rows @ np.arange(y, y + h, dtype=np.int64)) / area) + 1
        x = round(int(columns @ np.arange(x, x + w, dtype=np.int64)) / area) + 1
    return [np.s_[:y, :x], np.s_[:y, x:], np.s_[y:, :x], np.s_[y:, x:]]


def _compute_joint_histogram(pred: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (2, 256) histograms of ``pred`` on the background and on the foreground."""
    counts = np.zeros((2, 256))
    if pred.size:
        step = max(_MAX_EXACT_COUNT // pred.shape[1], 1)
        for top in range(0, len(pred), step):
            rows = slice(top, top + step)
            counts += cv2.calcHist([mask[rows], pred[rows]], [0, 1], None, [2, 256], [0, 2, 0, 256])
    return counts


def _compute_object_score(counts: np.ndarray, values: np.ndarray) -> float:
    n = counts.sum()
    mean = counts @ values / n
    deviation = np.sqrt(counts @ (values - mean) ** 2 / max(n - 1, 1))
    return 2 * mean / (mean**2 + 1 + deviation + EPS)


def _compute_similarity(
    counts: np.ndarray, values: np.ndarray, pred: np.ndarray, quadrant: tuple[slice, slice]
) -> float:
    """The structural similarity of map and mask in ``quadrant``, whose histogram is ``counts``."""
    total = counts[0] + counts[1]
    n, area = total.sum(), counts[1].sum()
    x, y = total @ values / n, area / n
    if area in (0, n):
        # With a uniform mask the score is 1 if the map's variance is exactly 0, and otherwise 0. For a
        # constant map, that depends on the rounding of the mean, so it is computed as in PySODMetrics.
        if np.count_nonzero(total) > 1:
            return 0
        value = values[total.argmax()]
        return float(value in (0, 1) or values[pred][quadrant].mean() == value)
    centered = values - x
    variances = (total @ centered**2 + area * (1 - y)) / (n - 1)
    covariance = (counts[1] * (1 - y) - counts[0] * y) @ centered / (n - 1)
    return 4 * x * y * covariance / ((x * x + y * y) * variances + EPS)
