"""Building wide scenes and panoramas, each from one labelled image and object-free crops of its own background."""

import math
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.resizing import resize_image

CROP_FRACTION = 0.3  # side of a background crop / short side of the image
FADE_FRACTION = 0.08  # width of the cross-fade at each pasted border / short side of the image


class Scene(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 RGB
    mask: np.ndarray  # (H, W) bool


def find_background_origins(mask: np.ndarray, side: int) -> np.ndarray:
    """The (row, column) of the top left pixel of each square of ``side`` that is at a margin from the object."""
    margin_mask = cv2.dilate(mask.astype(np.uint8), np.ones((side // 8 + 1,) * 2, np.uint8))
    sums = cv2.integral(margin_mask)
    return np.argwhere(sums[side:, side:] - sums[side:, :-side] - sums[:-side, side:] + sums[:-side, :-side] == 0)


def is_suitable(source: Scene) -> bool:
    """Whether the image has one object, which its border does not cut, and enough background to extend."""
    mask = source.mask
    areas = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    if not mask.any() or areas.max() < 0.9 * areas.sum() or mask[3:-3, 3:-3].sum() < mask.sum():
        return False
    return len(find_background_origins(mask, round(CROP_FRACTION * min(mask.shape)))) > 0.05 * mask.size


def compute_fade(size: Size, width: float) -> np.ndarray:
    """Weights that rise from 0 at the border to 1 at ``width`` pixels inside it."""
    ramps = [np.minimum(np.minimum(np.arange(side), np.arange(side)[::-1]) / width, 1) for side in size]
    return np.outer(*ramps).astype(np.float32)


def paste_image(canvas: np.ndarray, image: np.ndarray, weight: np.ndarray, top: int, left: int) -> None:
    region = canvas[top : top + image.shape[0], left : left + image.shape[1]]
    region[:] = cv2.blendLinear(np.ascontiguousarray(image), np.ascontiguousarray(region), weight, 1 - weight)


def build_background(source: Scene, size: Size, rng: np.random.Generator) -> np.ndarray:
    """Cover ``size`` with random, cross-faded, object-free crops of ``source``."""
    side, fade_width = (round(fraction * min(source.mask.shape)) for fraction in (CROP_FRACTION, FADE_FRACTION))
    origins, weight = find_background_origins(source.mask, side), compute_fade((side, side), fade_width)
    canvas = np.full((size[0] + 4 * side, size[1] + 4 * side, 3), source.image[~source.mask].mean(0), np.uint8)
    stride = side // 3
    positions = np.array(list(product(*(range(0, length + 2 * side, stride) for length in size))))
    for top, left in rng.permutation(positions + rng.integers(stride, size=positions.shape)):
        row, column = origins[rng.integers(len(origins))]
        crop = source.image[row : row + side, column : column + side]
        paste_image(canvas, crop[:, :: rng.choice([1, -1])], weight, top, left)
    return canvas[2 * side : -2 * side, 2 * side : -2 * side].copy()


def extend_scene(source: Scene, size: Size, rng: np.random.Generator) -> Scene:
    """Paste ``source`` at a random position into a background of ``size``. The object's pixels are unchanged."""
    height, width = source.mask.shape
    top, left = rng.integers(size[0] - height + 1), rng.integers(size[1] - width + 1)
    scene = Scene(build_background(source, size, rng), np.zeros(size, bool))
    weight = np.maximum(compute_fade((height, width), FADE_FRACTION * min(height, width)), source.mask)
    paste_image(scene.image, source.image, weight, top, left)
    scene.mask[top : top + height, left : left + width] = source.mask
    return scene


def build_wide_scene(source: Scene, size: Size, area_fraction: float, rng: np.random.Generator) -> Scene:
    """A scene of ``size`` whose object covers ``area_fraction``, or less if ``source`` would not fit at that scale."""
    scale = min(math.sqrt(area_fraction * math.prod(size) / source.mask.sum()), *np.divide(size, source.mask.shape))
    height, width = (int(side * scale) for side in source.mask.shape)
    mask = resize_image(source.mask * np.uint8(255), (height, width)) > 127
    return extend_scene(Scene(resize_image(source.image, (height, width)), mask), size, rng)


def build_panorama(source: Scene, aspect_ratio: int, rng: np.random.Generator) -> Scene:
    height, width = source.mask.shape
    return extend_scene(source, (height, max(aspect_ratio * height, width)), rng)
