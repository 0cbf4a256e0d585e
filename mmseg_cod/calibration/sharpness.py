"""Choosing the bias and the temperature that turn logits into maps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from mmseg_cod.evaluation.measures import score_image
from mmseg_cod.io.resizing import resize_without_antialiasing
from mmseg_cod.io.visualization import quantize_probability
from mmseg_cod.predict.settings import Calibration

_CANDIDATES = {"bias": (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0), "temperature": (0.5, 0.7, 1.0, 1.4)}
_TOLERANCE = 0.0005  # below the last digit that papers print


def _score_calibration(calibration: Calibration, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The (N, 3) S, wF and Dice of the mask. Unlike the first two, that Dice is not stretched."""
    values = []
    for logits, mask in pairs:
        probability = expit(resize_without_antialiasing(calibration(logits), mask.shape, False))
        score = score_image(quantize_probability(probability), mask)
        values.append((score.S, score.wF, score.raw_dice))
    return np.array(values)


def choose_calibration(current: Calibration, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Calibration:
    """Choose on ``pairs`` of (h, w) logits and a non-empty (H, W) mask.

    A value replaces that of ``current`` only if no measure falls, and their mean gains twice its standard error.
    """
    best = replace(current, presence=None)
    for name, values in _CANDIDATES.items() if len(pairs) > 2 else ():
        baseline, candidates = _score_calibration(best, pairs), [replace(best, **{name: value}) for value in values]
        gains = np.array([_score_calibration(candidate, pairs) - baseline for candidate in candidates])
        lower_bounds = gains.mean((1, 2)) - 2 * gains.mean(2).std(1, ddof=1) / np.sqrt(len(pairs))
        lower_bounds[(gains.mean(1) < -_TOLERANCE).any(1)] = 0
        if lower_bounds.max() > 0:
            best = candidates[lower_bounds.argmax()]
    return best
