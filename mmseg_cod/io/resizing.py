"""Resizing images and maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize uint8 pixels with Pillow's antialiasing bilinear filter, as the COD evaluation protocol does."""
    if image.shape[:2] == size:
        return image
    if size[0] >= image.shape[0] and size[1] >= image.shape[1]:  # for upsampling, OpenCV has the same filter
        return resize_without_antialiasing(image, size)
    return np.array(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))


def resize_without_antialiasing(array: np.ndarray, size: Size, align_corners: bool = False) -> np.ndarray:
    """Resize to a new array without antialiasing, like ``F.interpolate``. ``align_corners`` requires a 2-D array."""
    if not align_corners:
        return cv2.resize(array, size[::-1], interpolation=cv2.INTER_LINEAR)
    from scipy.ndimage import zoom  # slow to import

    return zoom(array, np.divide(size, array.shape), order=1, mode="nearest")


def convert_to_size(sides: Sequence[int] | np.ndarray) -> Size:
    height, width = sides
    if min(height, width) < 1:
        raise CODError(f"The size {tuple(sides)} is not positive. Set both sides to at least 1.")
    return int(height), int(width)


@dataclass(frozen=True)
class Resizing:
    """The resize step of a test pipeline.

    Args:
        size: (height, width).
        keep_ratio: Scale the short side to ``min(size)``, unless the long side would exceed ``max(size)``.
        stock: Follow MMSegmentation's ``Resize``. Otherwise follow ``ResizePair``, which antialiases and, with
            ``keep_ratio``, rounds the sides up to multiples of 32.
    """

    size: Size
    keep_ratio: bool = False
    stock: bool = False

    @property
    def decode_size(self) -> Size | None:
        """The minimum size of a reduced JPEG decode. At twice ``size``, it is as accurate as a full decode."""
        if self.stock:
            return None
        height, width = (min(self.size),) * 2 if self.keep_ratio else self.size
        return 2 * height, 2 * width

    def compute_size(self, image_size: Size) -> Size:
        if not self.keep_ratio:
            return self.size
        scale = min(min(self.size) / min(image_size), max(self.size) / max(image_size))
        if self.stock:
            return convert_to_size([max(int(side * scale + 0.5), 1) for side in image_size])
        return convert_to_size([max(-(-round(side * scale) // 32), 1) * 32 for side in image_size])

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return (resize_without_antialiasing if self.stock else resize_image)(image, self.compute_size(image.shape[:2]))
