"""Decoding every pair once, so that an invalid file stops a run before its first step."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmseg_cod.datasets.layouts import Pair
from mmseg_cod.datasets.mask_values import Foreground, parse_foreground
from mmseg_cod.datasets.readers import read_image, read_mask, read_paired_image
from mmseg_cod.io.errors import CODError, raise_errors
from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.parallel import map_in_threads


class Inspection(NamedTuple):
    errors: list[str]
    image: np.ndarray | None  # possibly reduced
    mask: np.ndarray | None
    mismatched_size: Size | None  # the image's full size, if it is compatible with the mask's but not equal


def inspect_pair(pair: Pair, foreground: Foreground = None, minimum_side: int = 1) -> Inspection:
    """Fully decode both files. A JPEG image is decoded at the smallest scale with sides of ``minimum_side``."""
    errors = []
    image = mask = mismatched_size = None
    try:
        mask = read_mask(pair.mask, foreground)
    except CODError as error:
        errors.append(str(error))
    try:
        if mask is None:
            image = read_image(pair.image, (minimum_side, minimum_side))
        else:
            image, image_size, _ = read_paired_image(pair.image, pair.mask, (minimum_side, minimum_side), mask.shape)
            mismatched_size = None if image_size == mask.shape else image_size
    except CODError as error:
        errors.append(str(error))
    return Inspection(errors, image, mask, mismatched_size)


def verify_pairs(pairs: Sequence[Pair], foreground: Foreground = None) -> int:
    """Raise one ``CODError`` for the invalid files in ``pairs``, or else return the number of size mismatches."""
    foreground = parse_foreground(foreground)

    def verify_pair(pair: Pair) -> tuple[list[str], bool, bool]:
        errors, _, mask, mismatched_size = inspect_pair(pair, foreground)
        return errors, mismatched_size is not None, mask is not None and bool(mask.any())

    results = list(map_in_threads(verify_pair, pairs, "Checking pairs"))
    raise_errors([error for errors, _, _ in results for error in errors])
    if pairs and foreground is not None and not any(has_object for _, _, has_object in results):
        raise CODError(
            f"With mask_foreground={foreground!r}, every mask in {Path(pairs[0].mask).parent} is empty. "
            "Set it to the object's pixel values."
        )
    return sum(has_size_mismatch for _, has_size_mismatch, _ in results)
