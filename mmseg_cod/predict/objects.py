"""Grouping the connected components of a mask into objects."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

# docs/surveys.md describes how these values were chosen.
_MIN_AREA = 16  # pixels
# A component below both limits is noise, so a small object with a high probability is kept.
_NOISE_AREA_FRACTION = 0.002  # of the image
_NOISE_PEAK_RATIO, _MIN_PEAK = 0.9, 0.7  # the limit is this ratio of the image's peak probability, and at least this
# A fragment has less than this fraction of its object's area, so objects of similar size are never merged.
_FRAGMENT_AREA_RATIO = 0.25
# The largest gap to a fragment, as a fraction of the object's length.
_MAX_GAP, _MAX_UNCERTAIN_GAP = 0.05, 0.5
_UNCERTAIN_MEAN = 0.9  # a component with a lower mean probability may be as far as _MAX_UNCERTAIN_GAP


class Box(NamedTuple):
    """A bounding box in pixels, from the image's top-left corner."""

    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The box's rows and columns: ``image[box.slices]`` is the crop."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


@dataclass(frozen=True, eq=False)
class DetectedObject:
    """One object of a ``Prediction``.

    Attributes:
        box: The smallest box that contains the object.
        area: The number of its pixels.
        confidence: The mean probability of those pixels.
        mask: (box.height, box.width) bool: its pixels within ``box``. They need not be connected.
    """

    box: Box
    area: int
    confidence: float
    mask: np.ndarray = field(repr=False)


def _group_components(
    labels: np.ndarray, statistics: np.ndarray, is_noise: np.ndarray, max_gaps: np.ndarray
) -> Iterator[list[int]]:
    """Yield the labels of each object: a component that is not noise, and the fragments near it.

    ``statistics`` (x, y, width, height, area), ``is_noise`` and ``max_gaps`` are indexed by label.
    """
    areas = statistics[:, 4]
    candidates = [label for label in np.argsort(-areas, kind="stable").tolist() if label and not is_noise[label]]
    if not candidates or areas[1:].min() >= _FRAGMENT_AREA_RATIO * areas[candidates[0]]:
        yield from ([label] for label in candidates)
        return
    from scipy.spatial import KDTree  # slow to import

    contours, _ = cv2.findContours((labels > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    points: np.ndarray = np.concatenate(contours)[:, 0]
    point_labels, tree = labels[points[:, 1], points[:, 0]], KDTree(points)
    is_merged = np.zeros(len(areas), bool)
    for label in candidates:
        if is_merged[label]:
            continue
        x, y, width, height, area = statistics[label].tolist()
        length = max(width, height)
        indices = tree.query_ball_point((x + width / 2, y + height / 2), (0.5 + _MAX_UNCERTAIN_GAP) * length, p=np.inf)
        near_points, near_labels = points[indices], point_labels[indices]
        is_eligible = ~is_merged[near_labels] & (areas[near_labels] < _FRAGMENT_AREA_RATIO * area)
        distances, _ = KDTree(near_points[near_labels == label]).query(near_points[is_eligible])
        near_labels = near_labels[is_eligible]
        fragments = np.unique(near_labels[distances < max_gaps[near_labels] * length])
        is_merged[fragments] = True
        yield [label, *fragments.tolist()]


def extract_objects(probability: np.ndarray, mask: np.ndarray) -> list[DetectedObject]:
    """Return the objects in an (H, W) bool ``mask``, by descending confidence."""
    binary_mask = np.ascontiguousarray(mask, bool).view(np.uint8)
    region = Box(*cv2.boundingRect(binary_mask))  # the labels take 4 bytes per pixel, so only this region gets them
    if not region.width:
        return []
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(binary_mask[region.slices])
    labels, probability, areas = np.asarray(labels, np.int32), probability[region.slices], statistics[:, 4]
    sums, peaks = np.zeros(label_count), np.zeros(label_count)
    for label in range(1, label_count):
        slices = Box(*statistics[label, :4].tolist()).slices
        values = probability[slices][labels[slices] == label]
        sums[label], peaks[label] = values.sum(dtype=np.float64), values.max()
    is_faint = peaks < max(_NOISE_PEAK_RATIO * peaks.max(), _MIN_PEAK)
    is_noise = (areas < _MIN_AREA) | (is_faint & (areas < _NOISE_AREA_FRACTION * mask.size))
    max_gaps = np.where(~is_noise & (sums < _UNCERTAIN_MEAN * areas), _MAX_UNCERTAIN_GAP, _MAX_GAP)
    objects, is_member = [], np.zeros(label_count, bool)
    for group in _group_components(labels, statistics, is_noise, max_gaps):
        corners, sizes = statistics[group, :2], statistics[group, 2:4]
        box = Box(*corners.min(0).tolist(), *((corners + sizes).max(0) - corners.min(0)).tolist())
        is_member[group] = True
        object_mask, area = is_member[labels[box.slices]], int(areas[group].sum())
        is_member[group] = False
        box = box._replace(x=box.x + region.x, y=box.y + region.y)
        objects.append(DetectedObject(box, area, float(sums[group].sum() / area), object_mask))
    return sorted(objects, key=lambda item: -item.confidence)
