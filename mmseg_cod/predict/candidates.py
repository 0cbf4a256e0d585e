"""The regions of one view's probability map that can be objects."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from mmseg_cod.predict.patches import Patch, render_patches
from mmseg_cod.predict.windows import Rectangle

FOREGROUND_PROBABILITY = 0.5
_CANDIDATE_PROBABILITY = 0.1  # a view whose maximum is lower has no candidate
_MARGIN_FRACTION = 0.03  # of a view's side
_MAX_CANDIDATE_COUNT = 16  # per view


class Candidate(NamedTuple):
    view: Rectangle  # the window in which it was found
    box: Rectangle
    mask: np.ndarray  # (h, w) float32 of 0 and 1, covering ``box``
    confidence: float  # the maximum probability

    @classmethod
    def from_mask(cls, view: Rectangle, probability: np.ndarray, mask: np.ndarray) -> "Candidate":
        """``probability`` and the non-empty bool ``mask`` both cover ``view``."""
        bounds = find_bounds(mask)
        box = view.compute_subbox(mask.shape, *bounds)
        return cls(view, box, mask[bounds].astype(np.float32), float(probability[mask].max()))

    @property
    def area(self) -> float:
        return self.box.area * float(self.mask.mean())

    def render_mask(self, window: Rectangle, size: tuple[int, ...]) -> np.ndarray:
        return render_patches([Patch(self.box, self.mask)], window, size) > 0.5


def find_bounds(mask: np.ndarray) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def compute_distance(mask: np.ndarray) -> np.ndarray:
    """The distance of each pixel from ``mask``, in margins. A margin is a fixed fraction of the view's side."""
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    max_distance = sum(mask.shape)  # OpenCV gives the maximum float32 for an empty mask
    return np.minimum(distance, max_distance) / np.float32(_MARGIN_FRACTION * math.sqrt(mask.size))


def label_new_regions(mask: np.ndarray, known_probability: np.ndarray) -> np.ndarray:
    """Label, from 1, the connected components of ``mask`` that are mostly background in ``known_probability``.

    Components within two margins of each other share a label, since an occluded animal has several.
    """
    labels: np.ndarray = cv2.connectedComponents(mask.view(np.uint8))[1]
    votes = np.bincount(labels.ravel(), np.where(known_probability > FOREGROUND_PROBABILITY, 1, -1).ravel())
    new_mask = mask & (votes[labels] < 0)
    return cv2.connectedComponents((compute_distance(new_mask) <= 1).view(np.uint8))[1] * new_mask


def find_candidates(view: Rectangle, probability: np.ndarray, known_patches: Iterable[Patch]) -> list[Candidate]:
    """The regions above half of the view's maximum probability that ``known_patches`` lack, largest first."""
    if not (peak := float(probability.max())) > _CANDIDATE_PROBABILITY:
        return []
    labels = label_new_regions(probability > peak / 2, render_patches(known_patches, view, probability.shape))
    indices = np.argsort(-np.bincount(labels.ravel())[1:], kind="stable")[:_MAX_CANDIDATE_COUNT]
    return [Candidate.from_mask(view, probability, labels == index + 1) for index in indices]
