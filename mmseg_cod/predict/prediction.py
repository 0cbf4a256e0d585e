"""The result for one image."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmseg_cod.predict.objects import DetectedObject, extract_objects


class _Maps(NamedTuple):
    probability: np.ndarray
    mask: np.ndarray


class Prediction(_Maps):
    """The named tuple ``(probability, mask)``, with the ``objects`` in that mask.

    Attributes:
        probability: (H, W) float32 in [0, 1], at the image's size, without min-max normalization.
        mask: (H, W) bool.
    """

    @cached_property
    def objects(self) -> list[DetectedObject]:
        """The objects in ``mask``, highest confidence first. They are extracted on first access."""
        return extract_objects(self.probability, self.mask)

    def __getstate__(self) -> None:
        """Pickle only the two arrays."""
