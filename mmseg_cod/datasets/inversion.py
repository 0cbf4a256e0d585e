"""Detecting masks whose foreground and background are swapped."""

import random
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmseg_cod.datasets.labels import MaskSource
from mmseg_cod.datasets.mask_values import Foreground, parse_foreground
from mmseg_cod.datasets.readers import read_mask
from mmseg_cod.io.errors import CODError

_SAMPLE_SIZE = 32


def is_inverted(mask: np.ndarray) -> bool:
    """Whether the foreground covers over 80% of the border, and a larger fraction of it than of the image."""
    border_fraction = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean()
    return bool(border_fraction > 0.8 and border_fraction > np.count_nonzero(mask) / mask.size)


def reject_inverted_set(mask_paths: Iterable[MaskSource], foreground: Foreground = None) -> None:
    """Raise ``CODError`` if most of a fixed random sample of one set's masks are inverted.

    Uniform masks carry no evidence and are not counted. Explicit ``foreground`` values disable the check.
    Labels cannot be inverted, and are not sampled.
    """
    if isinstance(parse_foreground(foreground), tuple):
        return
    paths = sorted(path for path in mask_paths if isinstance(path, Path))
    random.Random(0).shuffle(paths)
    inverted_paths, sample_count = [], 0
    for path in paths:
        try:
            mask = read_mask(path, foreground)
        except CODError:  # reported by the caller's own pass over the files
            continue
        if mask.any() and not mask.all():
            sample_count += 1
            if is_inverted(mask):
                inverted_paths.append(path)
        if sample_count == _SAMPLE_SIZE:
            break
    if 2 * len(inverted_paths) > sample_count:
        raise CODError(
            f"{len(inverted_paths)} of {sample_count} sampled masks, such as {min(inverted_paths)}, look inverted: "
            "the foreground covers the border. Invert the set's masks, or set --mask-foreground (mask_foreground in "
            "a config) to the object's value: 0 if it is black, or a value such as 255 if the masks are correct. "
            "That option applies to every set of the run."
        )
