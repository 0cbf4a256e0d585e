"""Which size mismatches between an image and its mask are accepted. Sizes are (height, width)."""

import math

from mmseg_cod.io.image_frame import Size

# CHAMELEON has a mask 22 pixels shorter than its image, and NC4K one that differs by about 70.
_MAX_SIDE_DIFFERENCE = 100
_MIN_SIDE_LENGTH = 128  # for a smaller image, _MAX_SIDE_DIFFERENCE would admit any mask
_ROUNDING_SIDE_DIFFERENCE = 8
_ROUNDING_ASPECT_FACTOR = 1.02


def is_compatible_size(image_size: Size, mask_size: Size) -> bool:
    """Return whether the image can be resized to ``mask_size`` for training and scoring."""
    if is_transposed(image_size, mask_size):
        return False
    tolerance = _MAX_SIDE_DIFFERENCE if min(image_size) >= _MIN_SIDE_LENGTH else _ROUNDING_SIDE_DIFFERENCE
    return (
        _compute_side_difference(image_size, mask_size) <= tolerance
        or _compute_aspect_factor(image_size, mask_size) <= _ROUNDING_ASPECT_FACTOR
    )


def is_transposed(image_size: Size, mask_size: Size) -> bool:
    """Return whether the mask, at any scale, matches the image better with its width and height swapped."""
    if image_size != mask_size and image_size[::-1] == mask_size:
        return True
    factor = _compute_aspect_factor(image_size, mask_size)
    if (
        factor <= _ROUNDING_ASPECT_FACTOR
        or _compute_side_difference(image_size, mask_size) <= _ROUNDING_SIDE_DIFFERENCE
    ):
        return False
    swapped_factor = _compute_aspect_factor(image_size[::-1], mask_size)
    if image_size[0] == mask_size[0] or image_size[1] == mask_size[1]:
        # One differing side can turn a nearly square landscape image into a portrait mask.
        return math.isclose(swapped_factor, 1, abs_tol=0.005)
    return swapped_factor < factor


def _compute_side_difference(first: Size, second: Size) -> int:
    return max(abs(first[0] - second[0]), abs(first[1] - second[1]))


def _compute_aspect_factor(first: Size, second: Size) -> float:
    """Return the larger aspect ratio divided by the smaller one."""
    products = first[0] * second[1], first[1] * second[0]
    return max(products) / min(products)
