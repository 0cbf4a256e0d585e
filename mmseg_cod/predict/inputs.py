"""The types of image that ``Predictor`` accepts."""

import io
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
from PIL import Image

from mmseg_cod.datasets.readers import read_image, read_image_size
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size

ImageInput = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | np.ndarray | Image.Image
StatelessInput = Path | bytes | np.ndarray


def convert_to_stateless(image: ImageInput) -> StatelessInput:
    """Read a file object or a PIL image, which threads cannot share, and validate the other types."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        return read_image(image)
    if isinstance(image, np.ndarray):
        has_valid_shape = image.ndim in (2, 3) and image.shape[2:] in ((), (1,), (3,), (4,)) and image.size
        if image.dtype != np.uint8 or not has_valid_shape:
            raise CODError(
                f"An image array must be uint8 of shape (H, W, 3) in RGB order, (H, W, 4) or (H, W), not {image.dtype} "
                f"{image.shape}. Scale it to 0-255 and put the channels last."
            )
        # A copy, because a generator can reuse its buffer for the next frame.
        return np.array(np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)), order="C")
    if getattr(image, "closed", False):
        raise CODError("The file object is closed. Pass it while it is open, or pass its bytes.")
    content = image.read() if hasattr(image, "read") and not isinstance(image, io.TextIOBase) else image
    if not isinstance(content, bytes | bytearray | memoryview):
        raise CODError(
            "An image must be a path, bytes, a binary file object, a NumPy array or a PIL image, "
            f"not a {type(image).__name__}."
        )
    if not content:
        raise CODError("The input has 0 bytes. If it is a file object that was already read, call seek(0) first.")
    return bytes(content)


def decode_input(image: StatelessInput, decode_size: Size | None) -> tuple[np.ndarray, Size]:
    """Return (H, W, 3) uint8 RGB, reduced to no less than ``decode_size``, and the image's full size."""
    if isinstance(image, np.ndarray):
        return image, image.shape[:2]
    if isinstance(image, Path):
        return read_image(image, decode_size), read_image_size(image)
    with TemporaryDirectory() as directory:  # the readers take paths
        path = Path(directory, "image")
        path.write_bytes(image)
        try:
            return decode_input(path, decode_size)
        except CODError as error:
            raise CODError(str(error).replace(str(path), f"The input of {len(image)} bytes")) from None
