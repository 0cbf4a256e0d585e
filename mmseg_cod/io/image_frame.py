"""One frame of an image file: its header values and its decoder."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

MAX_PIXELS = 150_000_000

Size = tuple[int, int]
"""(height, width)"""

Pixels = Image.Image | np.ndarray
"""A Pillow image, or (H, W, C) samples that Pillow cannot represent: gray or RGB, then an optional alpha channel."""

_GDAL_NODATA_TAG = 42113


class Frame(NamedTuple):
    """The header of one frame. It is valid until the next frame of the same file is opened."""

    format: str | None
    size: Size
    """Before ``orientation`` is applied."""
    orientation: int
    """The EXIF orientation that remains to be applied to the decoded pixels."""
    decode: Callable[[Size | None], Pixels]
    """With a minimum size, a JPEG is decoded at the smallest scale that is at least that large."""
    icc_profile: bytes | None = None
    nodata: float | None = None


class UnsupportedImageError(Exception):
    """The message follows the file name."""


def wrap_pillow_image(image: Image.Image) -> Frame:
    """Describe the current frame of ``image``."""

    def decode_pixels(minimum_size: Size | None) -> Image.Image:
        if minimum_size is not None and image.format in ("JPEG", "MPO"):
            image.draft(None, minimum_size[::-1])
        image.load()
        return image

    size = check_size(image.height, image.width)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow applies the orientation of a TIFF itself
        return Frame("TIFF", size, 1, decode_pixels, image.info.get("icc_profile"), parse_nodata(image.tag_v2))
    orientation = None
    with suppress(Exception):  # invalid EXIF data specifies no orientation
        # The base class's method: the one for PNG decodes all pixels in search of a late EXIF block.
        orientation = Image.Image.getexif(image).get(Tag.Orientation)
    return Frame(image.format, size, parse_orientation(orientation), decode_pixels, image.info.get("icc_profile"))


def check_size(height: int, width: int) -> Size:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    if min(height, width) < 1:
        raise ValueError(f"size {width}x{height}")
    return height, width


def parse_orientation(value: object) -> int:
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def import_decoder(module: str, description: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise UnsupportedImageError(
            f'is {description}, which requires {module}. In the mmseg_cod checkout, run `pip install ".[formats]"`.'
        ) from None


def parse_nodata(tags: TiffImagePlugin.ImageFileDirectory_v2) -> float | None:
    try:
        return float(tags[_GDAL_NODATA_TAG])
    except (KeyError, TypeError, ValueError):
        return None
