"""Training-time augmentation of an image and its mask."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from mmengine.utils import to_2tuple
from mmseg.datasets.transforms import PhotoMetricDistortion
from mmseg.registry import TRANSFORMS

from mmseg_cod.datasets.transforms import ResizePair, Results, get_source_size, materialize_flip, resize_pair


@contextmanager
def seed_temporarily(seed: int | Sequence[int]) -> Iterator[None]:
    """Seed NumPy's global generator, which the transforms use, and restore its state afterwards."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)


def _replace_pair(results: Results, image: np.ndarray, mask: np.ndarray) -> Results:
    return results | {"img": image, "gt_seg_map": mask, "img_shape": image.shape[:2]}


@TRANSFORMS.register_module()
class RandomScaleCrop(BaseTransform):
    """FGSA-Net's scale jitter and crop, applied to the image and its mask.

    The aspect ratio is preserved. The short side is resized to ``min(size)`` times a factor from ``ratio_range``,
    with the long side limited to four times that. A window of at most ``size`` is then sampled up to 11 times,
    until neither class covers a fraction above ``max_share``. The data preprocessor pads a smaller result.
    """

    def __init__(
        self, size: int | Sequence[int], ratio_range: tuple[float, float] = (0.5, 2.0), max_share: float = 0.75
    ) -> None:
        self.size, self.ratio_range, self.max_share = to_2tuple(size), ratio_range, max_share
        self.source_size = (round(min(self.size) * ratio_range[1]),) * 2

    def transform(self, results: Results) -> Results:
        shape = results["img"].shape[:2]
        scale = min(self.size) * np.random.uniform(*self.ratio_range) * min(1 / min(shape), 4 / max(shape))
        scaled_size = (max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1))
        mask = results["gt_seg_map"]
        y_step, x_step = mask.shape[0] / scaled_size[0], mask.shape[1] / scaled_size[1]
        for _ in range(11):
            top, left = (
                np.random.randint(max(side - crop, 0) + 1) for side, crop in zip(scaled_size, self.size, strict=True)
            )
            bottom, right = top + self.size[0], left + self.size[1]
            source = mask[int(top * y_step) : ceil(bottom * y_step), int(left * x_step) : ceil(right * x_step)]
            if 1 - self.max_share < cv2.countNonZero(source) / source.size < self.max_share:
                break
        window = np.s_[top:bottom, left:right]
        return _replace_pair(results, *resize_pair(results["img"], mask, scaled_size, window=window))


def _map_hsv_channel(image: np.ndarray, channel: int, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    cv2.insertChannel(function(cv2.extractChannel(hsv, channel)), hsv, channel)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


@TRANSFORMS.register_module()
class FastPhotoMetricDistortion(PhotoMetricDistortion):
    """``PhotoMetricDistortion`` with the same random numbers and, up to rounding, results, in uint8 operations."""

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        return cv2.addWeighted(img, alpha, img, 0, beta - 0.49999)  # OpenCV rounds, and the base class truncates

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        alpha = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return _map_hsv_channel(img, 1, partial(self.convert, alpha=alpha))

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        table = (np.arange(256) + np.random.randint(-self.hue_delta, self.hue_delta)) % 180
        return _map_hsv_channel(img, 0, partial(cv2.LUT, lut=table.astype(np.uint8)))

    def transform(self, results: Results) -> Results:
        return super().transform(results | {"img": materialize_flip(results["img"])})


@TRANSFORMS.register_module()
class RandomZoom(BaseTransform):
    """Resize the image to ``size`` times a factor from ``zoom_range``, with a random translation and rotation.

    The image and the mask are padded by reflection, so zooming out produces several small objects.
    """

    def __init__(self, size: int | Sequence[int], zoom_range: Sequence[float], max_degrees: float = 15) -> None:
        self.size, self.zoom_range, self.max_degrees = np.array(to_2tuple(size)), zoom_range, max_degrees
        self.source_size = tuple(round(side * max(zoom_range[1], 1)) for side in to_2tuple(size))

    def transform(self, results: Results) -> Results:
        zoomed_size = (self.size * np.exp(np.random.uniform(*np.log(self.zoom_range)))).round().astype(int)
        results = ResizePair(zoomed_size.tolist(), soft_mask=True)(results)
        angle = np.random.uniform(-self.max_degrees, self.max_degrees)
        matrix = cv2.getRotationMatrix2D((zoomed_size[1] / 2, zoomed_size[0] / 2), angle, 1)
        matrix[:, 2] += ((self.size - zoomed_size) * np.random.uniform(size=2))[::-1]
        warp = partial(cv2.warpAffine, M=matrix, dsize=self.size[::-1].tolist(), borderMode=cv2.BORDER_REFLECT)
        mask = results["gt_seg_map"]
        # Interpolation would mix the ignore index or further classes into other labels.
        mask = warp(mask, flags=cv2.INTER_NEAREST) if mask.max() > 1 else warp(mask).clip(0, 1)
        return _replace_pair(results, warp(results["img"]), mask)


def _sample_object_window(sums: np.ndarray, height: int, width: int) -> tuple[int, int]:
    """Sample the (top, left) of a window with high object coverage. ``sums`` is the mask's integral image."""
    y, x = (
        np.random.randint(length - side, size=200) for length, side in zip(sums.shape, (height, width), strict=True)
    )
    areas = sums[y + height, x + width] - sums[y, x + width] - sums[y + height, x] + sums[y, x]
    scores = np.minimum(areas, height * width - areas)  # a window inside a large object would show no outline
    index = np.random.choice(np.flatnonzero(scores >= 0.8 * scores.max()))
    return y[index], x[index]


@TRANSFORMS.register_module()
class ObjectFreeCrop(BaseTransform):
    """Crop a large window that is at a margin from the object, as a negative sample.

    An image without such a window, of at least ``min_side`` of its height and width, is returned unchanged.

    Args:
        min_side: The window's minimum height and width, as a fraction of the image's.
        object_prob: The probability that the window keeps its size but moves onto the object. At 0.5, positives and
            negatives have the same scales, so that a model cannot distinguish them by blur.
    """

    def __init__(self, min_side: float = 0.25, object_prob: float = 0.0) -> None:
        self.min_side, self.object_prob = min_side, object_prob

    def transform(self, results: Results) -> Results:
        mask = results["gt_seg_map"]
        shape, margin = np.array(mask.shape), max(mask.shape) // 50
        sides = np.maximum(
            np.random.uniform(self.min_side, 1, (2000, 1)) * np.random.uniform(1, 1.4, (2000, 2)) * shape, 1
        )
        sides = np.minimum(sides, shape).astype(int)
        starts = ((shape - sides) * np.random.uniform(-0.5, 1.5, sides.shape).clip(0, 1)).astype(int)
        (y0, x0), (y1, x1) = np.maximum(starts - margin, 0).T, np.minimum(starts + sides + margin, shape).T
        sums = cv2.integral((mask > 0).view(np.uint8))
        areas = sides.prod(1) * (sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0] == 0)
        if not areas.any():
            return results
        (top, left), (height, width) = starts[areas.argmax()], sides[areas.argmax()]
        if self.object_prob and np.random.uniform() < self.object_prob:
            top, left = _sample_object_window(sums, height, width)
        window = np.s_[top : top + height, left : left + width]
        return _replace_pair(results, results["img"][window], mask[window])


@TRANSFORMS.register_module()
class FixedViews(BaseTransform):
    """Sample one of several deterministic views of the image, so that the encoder's features can be cached.

    Args:
        views: The transforms of each view. Their randomness is seeded by the sample name and the view index.
        weights: The relative sampling probability of each view.
    """

    def __init__(self, views: Sequence[Sequence[dict[str, Any]]], weights: Sequence[float] | None = None) -> None:
        self.views = [Compose(list(view)) for view in views]
        self.probabilities = None if weights is None else np.divide(weights, sum(weights))
        sizes = [get_source_size(view.transforms) for view in self.views]
        self.source_size = max((size for size in sizes if size), default=None)

    def transform(self, results: Results) -> Results:
        index = np.random.choice(len(self.views), p=self.probabilities)
        name = results.get("sample_name") or Path(results["img_path"]).stem  # stock datasets have no sample_name
        with seed_temporarily([index, zlib.crc32(name.encode("utf-8", "surrogateescape"))]):
            return self.views[index](results)
