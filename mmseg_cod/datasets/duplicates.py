"""Detecting near-duplicate images in two sets: re-encoded, resized, mirrored or slightly cropped copies.

Each image is reduced to a gray thumbnail, and compared with the other set in three steps of bounded cost:

1. The low frequencies of 81 crops of the thumbnail select its nearest neighbors, in an inverted file index.
2. The middle frequencies reject most neighbors that are similar by chance.
3. Each remaining neighbor is aligned, and is a duplicate only if the band-pass filtered thumbnails correlate.
"""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from mmseg_cod.datasets.neighbor_index import NeighborIndex
from mmseg_cod.io.parallel import map_in_threads

THUMBNAIL_SIDE = 64
# Thresholds on the correlation of the band-pass filtered thumbnails. Unrelated CAMO images are below 0.3.
SAME_IMAGE_THRESHOLD = 0.85
SAME_SCENE_THRESHOLD = 0.45

_CROP_FRACTIONS = (0, 0.05, 0.1)  # per edge; the alignment covers intermediate and slightly larger crops
_SPANS = [(start, 1 - end) for start, end in product(_CROP_FRACTIONS, repeat=2)]
_LOW_FREQUENCY_COUNT, _FREQUENCY_COUNT = 5, 12  # per axis
_MIN_SIMILARITY_SUM, _MIN_LOW_SIMILARITY = 1.15, 0.85  # of the two bands' cosine similarities
_NEIGHBOR_COUNT = 32
_ALIGNMENT_COUNT = 8  # per image and selection rule
_LOW_ALIGNMENT_BUDGET = 2**15
_MARGIN = 3  # pixels excluded from the comparison, since they may contain a border


def create_thumbnail(rgb: np.ndarray) -> np.ndarray:
    """Reduce an (H, W, 3) RGB image to a square uint8 gray thumbnail."""
    return cv2.resize(
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA
    )


def find_duplicates(
    first: list[np.ndarray], second: list[np.ndarray], workers: int | None = None
) -> dict[tuple[int, int], float]:
    """Return the correlation of ``first[i]`` and ``second[j]`` for each (i, j) above `SAME_SCENE_THRESHOLD`."""
    if not first or not second:
        return {}
    matches = [*_find_crops(first, second, workers)]
    matches += [(i, j, correlation) for j, i, correlation in _find_crops(second, first, workers)]
    return {(i, j): correlation for i, j, correlation in sorted(matches)}  # each pair's maximum is last


def _build_cosine_basis() -> np.ndarray:
    """Return the (spans, frequencies, THUMBNAIL_SIDE) windowed cosine basis of each crop span along one axis."""
    position = (np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE
    span_position = np.stack([((position - start) / (end - start)).clip(0, 1) for start, end in _SPANS])[:, None]
    taper = np.sqrt(np.sin(np.pi * span_position).clip(min=0))
    taper /= taper.sum(axis=2, keepdims=True)
    cosines = np.cos(np.pi * np.arange(_FREQUENCY_COUNT)[:, None] * span_position)
    cosines[:, 1:] -= (cosines[:, 1:] * taper).sum(axis=2, keepdims=True)  # for brightness invariance
    return (cosines * taper).astype(np.float32)


_COSINE_BASIS = _build_cosine_basis()
_FREQUENCIES = np.indices((_FREQUENCY_COUNT, _FREQUENCY_COUNT), np.float32).reshape(2, -1)
_WEIGHTS = np.hypot(*_FREQUENCIES)  # image spectra decay as 1/f
_IS_LOW = _FREQUENCIES.max(axis=0) < _LOW_FREQUENCY_COUNT


def _compute_descriptors(thumbnail: np.ndarray, span_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return unit vectors of the low and of the middle frequencies, one row per crop. Row 0 is uncropped."""
    basis = _COSINE_BASIS[:span_count]
    spectra = ((basis @ thumbnail)[:, None] @ basis.transpose(0, 2, 1)).reshape(span_count**2, -1) * _WEIGHTS
    low, middle = (
        band / np.maximum(np.linalg.norm(band, axis=1, keepdims=True), 1e-2)
        for band in (spectra[:, _IS_LOW][:, 1:], spectra[:, ~_IS_LOW])
    )
    return low, middle


def _select_alignments(low: np.ndarray, middle: np.ndarray, view_count: int) -> set[tuple[int, int]]:
    """Return the (neighbor, initial crop) pairs to align, from two (neighbors, crops) similarity matrices."""
    # A crop beyond the largest span matches only in the low frequencies, and the alignment can still converge on it.
    # In a large set most such neighbors are chance matches, so fewer are tried.
    low_count = int(np.clip(_LOW_ALIGNMENT_BUDGET // view_count, 1, _ALIGNMENT_COUNT))
    rules = (low + middle, _MIN_SIMILARITY_SUM, _ALIGNMENT_COUNT), (low, _MIN_LOW_SIMILARITY, low_count)
    return {
        (int(row), int(scores[row].argmax()))
        for scores, threshold, count in rules
        for row in np.argsort(-scores.max(axis=1))[:count]
        if scores[row].max() > threshold
    }


def _find_crops(
    originals: list[np.ndarray], candidates: list[np.ndarray], workers: int | None
) -> Iterator[tuple[int, int, float]]:
    """Yield (i, j, correlation) where ``candidates[j]``, or its mirror image, is a crop of ``originals[i]``."""
    views = [view for candidate in candidates for view in (candidate, candidate[:, ::-1])]
    view_low, view_middle = map(np.concatenate, zip(*(_compute_descriptors(view, 1) for view in views), strict=True))
    neighbor_index = NeighborIndex(view_low)

    def find_matches(original: np.ndarray) -> list[tuple[int, float]]:
        crop_low, crop_middle = _compute_descriptors(original, len(_SPANS))
        neighbors = neighbor_index.find_neighbors(crop_low, _NEIGHBOR_COUNT)
        low, middle = view_low[neighbors] @ crop_low.T, view_middle[neighbors] @ crop_middle.T  # (neighbors, crops)
        return [
            (int(neighbors[row]) // 2, _compute_aligned_correlation(original, views[neighbors[row]], crop_index))
            for row, crop_index in _select_alignments(low, middle, len(views))
        ]

    for index, matches in enumerate(map_in_threads(find_matches, originals, "Comparing images", workers)):
        yield from (
            (index, candidate, correlation) for candidate, correlation in matches if correlation > SAME_SCENE_THRESHOLD
        )


def _compute_aligned_correlation(original: np.ndarray, candidate: np.ndarray, crop_index: int) -> float:
    """Align ``candidate`` to ``original``, initialized at ``crop_index``, and correlate their band-pass responses."""
    (top, bottom), (left, right) = (_SPANS[index] for index in divmod(crop_index, len(_SPANS)))
    warp: np.ndarray = np.array(
        [[right - left, 0, left * THUMBNAIL_SIDE], [0, bottom - top, top * THUMBNAIL_SIDE]], np.float32
    )
    warp[:, 2] += warp.diagonal() * _MARGIN
    original, candidate = original.astype(np.float32), candidate[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN].astype(np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)
    try:
        _, warp = cv2.findTransformECC(candidate, original, warp, cv2.MOTION_AFFINE, criteria)
    except cv2.error:  # the alignment did not converge
        return 0
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(original, warp, candidate.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    a, b = _apply_band_pass(aligned), _apply_band_pass(candidate)
    return float(a @ b / max(float(np.linalg.norm(a) * np.linalg.norm(b)), 1e-6))


def _apply_band_pass(image: np.ndarray) -> np.ndarray:
    """Apply a band-pass filter with local contrast normalization, so that one strong edge cannot dominate."""
    band = cv2.GaussianBlur(image, (0, 0), 0.8) - cv2.GaussianBlur(image, (0, 0), 2)
    return (band / (np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 3)) + 0.5)).ravel()
