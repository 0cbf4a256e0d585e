"""Rendering the output types from an image and its probability map."""

from typing import Any

import cv2
import numpy as np

_TINT_COLOR, _OUTLINE_COLOR = (255, 64, 64), (255, 255, 0)
COLOR_KINDS = frozenset({"overlay", "cutout"})  # the kinds that contain the source image's pixels


def quantize_probability(probability: np.ndarray) -> np.ndarray:
    """Round a float map in [0, 1] to uint8 in [0, 255], without min-max stretching."""
    return cv2.convertScaleAbs(probability, alpha=255)


def draw_overlay(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tint and outline an (H, W) bool mask on an (H, W, 3) uint8 RGB image."""
    binary_mask = np.ascontiguousarray(mask).view(np.uint8)
    tinted = cv2.transform(image, np.column_stack([0.6 * np.eye(3), 0.4 * np.array(_TINT_COLOR)]))
    overlay = cv2.copyTo(tinted, binary_mask, image.copy())
    contours, _ = cv2.findContours(binary_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(overlay, contours, -1, _OUTLINE_COLOR, max(1, max(mask.shape) // 400))


def _attach_alpha(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Stack into RGBA. Fully transparent pixels become black, so their color cannot be read back from the file."""
    return np.dstack([cv2.copyTo(rgb, alpha), alpha])


def render_cutout(
    image: np.ndarray, probability: np.ndarray, threshold: float, source_alpha: np.ndarray | None = None
) -> np.ndarray:
    """Return the object as (H, W, 4) uint8 RGBA, with a soft edge at ``threshold``, multiplied by ``source_alpha``."""
    softness = max(min(threshold, 1 - threshold) / 2, 1e-6)
    alpha = quantize_probability(((probability - threshold) / (2 * softness) + 0.5).clip(0, 1))
    return _attach_alpha(image, alpha if source_alpha is None else cv2.multiply(alpha, source_alpha, scale=1 / 255))


def render_output(
    kind: str, image: Any, probability: np.ndarray, threshold: float, source_alpha: np.ndarray | None = None
) -> np.ndarray:
    """A ``map``, ``mask``, ``overlay`` or ``cutout`` as uint8. The first two ignore ``image`` and ``source_alpha``."""
    if kind == "map":
        return quantize_probability(probability)
    if kind == "cutout":
        return render_cutout(image, probability, threshold, source_alpha)
    mask = probability > threshold
    if kind == "mask":
        return mask * np.uint8(255)
    return keep_transparency(draw_overlay(image, mask), source_alpha)


def keep_transparency(rgb: np.ndarray, source_alpha: np.ndarray | None) -> np.ndarray:
    """Return RGBA if ``source_alpha`` has a transparent pixel, and otherwise ``rgb``."""
    return rgb if source_alpha is None or source_alpha.min() == 255 else _attach_alpha(rgb, source_alpha)
