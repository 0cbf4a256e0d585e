"""Screen-size images for the page."""

import io
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.visualization import render_output
from mmseg_cod.predict.objects import Box

_PREVIEW_PIXELS = 1_000_000
_MAX_PREVIEW_LENGTH = 4096
_CLOSE_UP_LENGTH, _MIN_CLOSE_UP_MARGIN = 640, 24


class EncodedImage(NamedTuple):
    content: bytes
    media_type: str


def _scale_array(array: np.ndarray, scale: float) -> np.ndarray:
    size = [max(1, round(length * scale)) for length in array.shape[1::-1]]
    return cv2.resize(array, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def reduce_to_preview(array: np.ndarray) -> np.ndarray:
    height, width = array.shape[:2]
    return _scale_array(
        array, min(1, (_PREVIEW_PIXELS / (height * width)) ** 0.5, _MAX_PREVIEW_LENGTH / max(height, width))
    )


def _composite_on_checkerboard(image: Image.Image) -> Image.Image:
    cell_length = max(image.size) // 48 + 1
    rows, columns = (np.arange(length) // cell_length % 2 for length in (image.height, image.width))
    background = Image.fromarray(np.where(rows[:, None] == columns, np.uint8(255), np.uint8(204))).convert("RGB")
    background.paste(image, mask=image)
    return background


def encode_preview(pixels: np.ndarray, icc_profile: bytes | None) -> EncodedImage:
    """Encode gray as PNG, and color as JPEG, which is several times faster. RGBA is drawn on a checkerboard."""
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    if image.mode == "RGBA":
        image = _composite_on_checkerboard(image)
    if image.mode == "RGB":
        image.save(buffer, "JPEG", quality=92, subsampling=0, icc_profile=icc_profile)
        return EncodedImage(buffer.getvalue(), "image/jpeg")
    image.save(buffer, "PNG", compress_level=1, icc_profile=icc_profile)
    return EncodedImage(buffer.getvalue(), "image/png")


def render_close_up(rgb: np.ndarray, probability: np.ndarray, threshold: float, box: Box) -> np.ndarray:
    """Return the region around ``box`` twice, side by side: unchanged and as an overlay."""
    margin = max(_MIN_CLOSE_UP_MARGIN, max(box.width, box.height) // 4)
    region = tuple(slice(max(0, axis.start - margin), axis.stop + margin) for axis in box.slices)
    if not probability[region].size:
        raise CODError(f"{box} is outside the image.")
    scale = _CLOSE_UP_LENGTH / max(probability[region].shape)
    crop = _scale_array(rgb[region], scale)
    separator = np.full((len(crop), 8, 3), 255, np.uint8)
    return np.hstack(
        [crop, separator, render_output("overlay", crop, _scale_array(probability[region], scale), threshold)]
    )
