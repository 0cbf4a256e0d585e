"""Flip, sliding windows, calibration and the sigmoid, for both ``Predictor`` and ``CODSegmentor.predict``."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.resizing import resize_without_antialiasing
from mmseg_cod.predict.settings import ViewSettings

FLIP_AXES = {None: (), "horizontal": (1,), "vertical": (0,), "diagonal": (0, 1)}


def _list_windows(length: int, window_length: int, stride: int) -> list[slice]:
    """MMSegmentation's windows along one axis. The last one ends at the border."""
    starts = [*range(0, length - window_length, stride), length - window_length]
    return [slice(start, start + window_length) for start in starts]


def _merge_windows(network: Callable[[Any], np.ndarray], images: Any, settings: ViewSettings) -> np.ndarray:
    size = tuple(images.shape[2:])
    window_size = settings.compute_window_size(size)
    if window_size == size:
        return network(images)
    logit_sum, window_count = np.zeros((len(images), 1, *size), np.float32), np.zeros(size, np.float32)
    for rows, columns in product(*map(_list_windows, size, window_size, settings.stride)):
        logit_sum[..., rows, columns] += network(images[..., rows, columns])
        window_count[rows, columns] += 1
    if not window_count.all():
        raise CODError(f"test_cfg.stride {settings.stride} exceeds crop_size {settings.crop_size}. Reduce the stride.")
    return logit_sum / window_count


def compute_view_logits(network: Callable[[Any], np.ndarray], images: Any, settings: ViewSettings) -> np.ndarray:
    """Return uncalibrated (B, V, H, W) logits, aligned with ``images``. V is 2 with ``settings.flip``, otherwise 1.

    ``images`` is a (B, 3, H, W) array or tensor. It is only indexed, so a tensor stays on its device.
    ``network`` maps such a batch to a (B, 1, H, W) float32 array.
    """
    logits = _merge_windows(network, images, settings)
    if not settings.flip:
        return logits
    mirrored_images = images[..., np.arange(images.shape[3] - 1, -1, -1)]
    return np.concatenate([logits, _merge_windows(network, mirrored_images, settings)[..., ::-1]], axis=1)


def compute_probability(
    view_logits: np.ndarray,
    settings: ViewSettings,
    unpadded_size: Size,
    output_size: Size,
    flip_direction: str | None = None,
) -> np.ndarray:
    """Merge one image's (V, H, W) logits into a float32 probability map of ``output_size``.

    ``flip_direction`` is a flip that the test pipeline applied to the image, which is undone here.
    """
    probabilities = []
    for logits in view_logits:
        logits = settings.calibration(logits)[: unpadded_size[0], : unpadded_size[1]]
        # The sigmoid, in place, because the output can have 150 million pixels.
        values = resize_without_antialiasing(
            -np.flip(logits, FLIP_AXES[flip_direction]), output_size, settings.align_corners
        )
        with np.errstate(over="ignore"):
            np.exp(values, out=values)
        values += 1
        probabilities.append(np.reciprocal(values, out=values))
    return probabilities[0] if len(probabilities) == 1 else (probabilities[0] + probabilities[1]) / 2
