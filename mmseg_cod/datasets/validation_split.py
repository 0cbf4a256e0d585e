"""Holding out validation images so that near-duplicates, such as the frames of one burst, stay on one side."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from mmseg_cod.datasets.duplicates import THUMBNAIL_SIDE, create_thumbnail, find_duplicates
from mmseg_cod.datasets.layouts import Pair
from mmseg_cod.datasets.readers import read_image
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.parallel import map_in_threads


def hash_name(name: str) -> bytes:
    """The sort key of a sample. It depends only on the name, so the split is independent of file order and seed."""
    return hashlib.sha256(name.encode("utf-8", "surrogateescape")).digest()


def read_thumbnails(images: Sequence[Path]) -> list[np.ndarray]:
    """An unreadable file gives a blank thumbnail, which matches nothing. ``verify_pairs`` reports such files."""

    def read_thumbnail(image: Path) -> np.ndarray:
        try:
            return create_thumbnail(read_image(image, (2 * THUMBNAIL_SIDE, 2 * THUMBNAIL_SIDE)))
        except CODError:
            return np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)

    return list(map_in_threads(read_thumbnail, images, "Reading images"))


def _select_groups(groups: list[set[int]], count: int) -> list[int]:
    """Take whole groups in order until they have ``count`` members, and skip those that would far exceed it."""
    max_count = max(count, min(2 * count, sum(map(len, groups)) // 2))
    selected: list[int] = []
    for group in groups:
        if len(selected) < count and len(selected) + len(group) <= max_count:
            selected += group
    smallest_group = min(groups, key=len)
    return sorted(selected or smallest_group)


def select_held_out_indices(images: Sequence[Path], count: int) -> list[int]:
    """Select about ``count`` of ``images``, in their order of priority, of which none has a near-duplicate in the rest.

    The result is ``range(count)`` whenever that satisfies the condition.
    """
    thumbnails, groups = read_thumbnails(images), DisjointSet(range(len(images)))
    while True:
        held_out = _select_groups(sorted(groups.subsets(), key=min), count)
        remaining = sorted(set(range(len(images))) - set(held_out))
        matches = find_duplicates([thumbnails[i] for i in held_out], [thumbnails[i] for i in remaining])
        if not matches:
            return held_out
        for first, second in matches:
            groups.merge(held_out[first], remaining[second])
        if groups.n_subsets == 1:
            raise CODError(
                f"All {len(images)} training images, such as {images[0]}, show nearly the same scene, so none can "
                "validate the others. Add images of other scenes, or put validation images in val/images and val/masks."
            )


def select_held_out_names(pairs: Sequence[Pair], fraction: float, group_duplicates: bool) -> set[str]:
    """Return the names of the validation pairs."""
    if not fraction or not pairs:
        return set()
    pairs, count = sorted(pairs, key=lambda pair: hash_name(pair.name)), max(1, round(fraction * len(pairs)))
    indices = select_held_out_indices([pair.image for pair in pairs], count) if group_duplicates else range(count)
    return {pairs[index].name for index in indices}
