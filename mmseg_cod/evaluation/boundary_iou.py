"""Boundary IoU: Cheng et al., "Boundary IoU: Improving Object-Centric Image Segmentation Evaluation", CVPR 2021."""

import math

import cv2
import numpy as np

_DILATION_RATIO = 0.02  # the width of a boundary region, as a fraction of the image diagonal


def compute_boundary_iou(pred: np.ndarray, mask: np.ndarray) -> float:
    """Return the IoU of the inner boundary regions of two (H, W) uint8 masks of 0 and 1. ``mask`` is not empty.

    A boundary region is a mask minus its erosion by a square. Pixels outside the image count as background.
    """
    radius = max(round(_DILATION_RATIO * math.hypot(*mask.shape)), 1)
    bits = pred + pred  # one bit for each mask, so a bitwise AND erodes both
    bits |= mask
    x, y, width, height = cv2.boundingRect(bits)
    eroded = bits = bits[y : y + height, x : x + width]
    side, kernel_side = 1, 2 * radius + 1
    while side < kernel_side:  # each iteration up to doubles the side of the square that has been applied
        shift = min(side, kernel_side - side)
        eroded = eroded[shift:] & eroded[:-shift]
        eroded = eroded[:, shift:] & eroded[:, :-shift]
        side += shift
    bits[radius:-radius, radius:-radius] ^= eroded
    return float(np.count_nonzero(bits == 3) / np.count_nonzero(bits))
