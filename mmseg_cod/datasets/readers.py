"""The readers of images, masks and saved maps, shared by training, scoring, checking and prediction."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmseg_cod.datasets.labels import Label, MaskSource
from mmseg_cod.datasets.mask_values import (
    AmbiguousMaskError,
    Foreground,
    composite_on_black,
    compute_color_fraction,
    compute_uint8_scale,
    convert_samples_to_image,
    extract_foreground,
)
from mmseg_cod.datasets.pair_sizes import is_compatible_size, is_transposed
from mmseg_cod.datasets.rasterization import rasterize_label
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import open_frames, translate_decoder_errors
from mmseg_cod.io.image_frame import Frame, Pixels, Size, wrap_pillow_image
from mmseg_cod.io.intensity import convert_to_uint8, split_alpha

_SOFTWARE = "mmseg_cod"
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF")

_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # EXIF orientation -> argument of cv2.flip, after transposing


class PairedImage(NamedTuple):
    rgb: np.ndarray
    """As from `read_image`, so possibly reduced."""
    size: Size
    """The full size of ``rgb``."""
    mask_size: Size


def read_image_size(path: str | Path) -> Size:
    """The (height, width) of the image, or its first frame, after EXIF orientation. Only the header is read."""
    with open_frames(path) as frames:
        frame = frames[0]()
        return _orient_size(frame.size, frame.orientation)


def read_image(source: str | Path | Image.Image | Frame, minimum_size: Size | None = None) -> np.ndarray:
    """Read an image as (H, W, 3) uint8 RGB, with its EXIF orientation applied. Transparency is dropped.

    With ``minimum_size`` = (height, width), a JPEG file may be decoded at a reduced scale that is no smaller.
    A file with several frames is an error. Of a Pillow image, the current frame is read.
    """
    with _open_single_frame(source) as frame:
        # A reduced decode would shrink the caller's Pillow image.
        return _decode_rgb(frame, frame.orientation, None if isinstance(source, Image.Image) else minimum_size)


def count_frames(path: str | Path) -> int:
    """Count the frames of an animation or the pages of a TIFF. Thumbnails and auxiliary images are excluded."""
    with open_frames(path) as frames:
        return len(frames)


def read_alpha_and_icc_profile(source: str | Path | Image.Image | Frame) -> tuple[np.ndarray | None, bytes | None]:
    """Return the (H, W) uint8 alpha channel and the ICC profile of `read_image`'s result, each None if absent.

    The profile of a gray, CMYK or contrast-stretched image does not describe that result, and is omitted.
    """
    with _open_single_frame(source) as frame:
        profile = frame.icc_profile
        if not isinstance(profile, bytes) or profile[16:20] != b"RGB ":  # the color space in the profile's header
            profile = None
        if frame.format in ("JPEG", "MPO"):  # always opaque and 8-bit, so decoding is unnecessary
            return None, profile
        pixels = _decode_image(frame, None)
        if isinstance(pixels, np.ndarray):
            color, alpha = split_alpha(pixels)
            if profile and convert_to_uint8(color, frame.nodata)[1]:
                profile = None
        else:
            alpha = np.array(pixels.convert("RGBA").getchannel("A")) if pixels.has_transparency_data else None
        return None if alpha is None else _apply_orientation(alpha, frame.orientation), profile


def read_paired_image(
    image_path: str | Path, mask: str | MaskSource, minimum_size: Size | None = None, mask_size: Size | None = None
) -> PairedImage:
    """Read an image like `read_image`, in the orientation that matches its mask. Each file is opened at most once.

    Some annotation tools apply the EXIF orientation and others ignore it; the mask's shape determines which.
    With ``mask_size``, the mask is not opened.
    """
    mask_size = mask_size or (mask.size if isinstance(mask, Label) else read_image_size(mask))
    with _open_single_frame(image_path) as frame:
        mask_size = mask_size or _orient_size(frame.size, frame.orientation)
        orientation = _select_orientation(frame, mask_size, image_path, mask)
        return PairedImage(
            _decode_rgb(frame, orientation, minimum_size), _orient_size(frame.size, orientation), mask_size
        )


def read_image_for_mask(image_path: str | Path, mask: str | MaskSource, minimum_size: Size | None = None) -> np.ndarray:
    """The pixels of `read_paired_image`."""
    return read_paired_image(image_path, mask, minimum_size).rgb


def read_mask(path: str | MaskSource, foreground: Foreground = None) -> np.ndarray:
    """Read a mask file, or rasterize a label, as (H, W) bool, true on the object.

    For a mask file, ``foreground`` replaces the automatic rules: ``"nonzero"``, ``"bright"`` (above 128 of 255), or
    the stored values that mean object, such as ``1`` or ``[1, 2]``.
    """
    if isinstance(path, Label):
        return rasterize_label(path, path.size or read_image_size(path.image))
    with _open_single_frame(path) as frame:
        try:
            mask = extract_foreground(_decode_labels(frame), foreground, frame.format in _LOSSY_FORMATS)
        except AmbiguousMaskError as error:
            raise CODError(
                f"{path} {error}, so its foreground is ambiguous. Set --mask-foreground (mask_foreground in "
                "a config) to nonzero, to bright (above 128), or to the object's values, such as 1 or 1,2."
            ) from None
        return _apply_orientation(mask.view(np.uint8), frame.orientation).view(bool)


def read_map(path: str | Path) -> np.ndarray:
    """Read a saved prediction as (H, W) uint8. Its contrast is never stretched."""
    with _open_single_frame(path) as frame:
        values = composite_on_black(_decode_labels(frame))
        if values.ndim == 3:
            try:
                compute_color_fraction(values, noisy=True)
            except AmbiguousMaskError as error:
                raise CODError(f"{path} {error}, like an overlay or a heat map. Score the gray maps.") from None
            values = values.max(axis=2)  # the luma of pure red would be 76
        return _apply_orientation(_convert_map_to_uint8(values), frame.orientation)


def has_software_tag(path: str | Path) -> bool:
    """Whether the file is one of `write_png_output`'s."""
    with suppress(CODError), translate_decoder_errors(path):
        if Path(path).is_file():
            with Image.open(path, formats=["PNG"]) as image:
                return image.info.get("Software") == _SOFTWARE
    return False


def format_size(size: tuple[int, ...]) -> str:
    """Format a (height, width) as ``WIDTHxHEIGHT``."""
    return f"{size[1]}x{size[0]}"


@contextmanager
def _open_single_frame(source: str | Path | Image.Image | Frame) -> Iterator[Frame]:
    if isinstance(source, Frame):
        yield source
        return
    if isinstance(source, Image.Image):
        with translate_decoder_errors(getattr(source, "filename", "") or "The image"):
            yield wrap_pillow_image(source)
        return
    with open_frames(source) as frames:
        if len(frames) > 1:
            raise CODError(f"{source} has {len(frames)} frames or pages, expected 1. Save each as a separate file.")
        yield frames[0]()


def _orient_size(size: Size, orientation: int) -> Size:
    return size[::-1] if orientation in _TRANSPOSED_ORIENTATIONS else size


def _apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in _TRANSPOSED_ORIENTATIONS:
        array = cv2.transpose(array)
    return cv2.flip(array, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else array


def _select_orientation(frame: Frame, mask_size: Size, image_path: str | Path, mask_path: str | MaskSource) -> int:
    """Return the frame's EXIF orientation if the mask matches it, otherwise 1 if the mask matches the stored pixels."""
    for orientation in (frame.orientation, 1):
        if is_compatible_size(_orient_size(frame.size, orientation), mask_size):
            return orientation
    size = _orient_size(frame.size, frame.orientation)
    hint = "Rotate one of them" if is_transposed(size, mask_size) else "Give the image its own mask"
    raise CODError(f"{mask_path} is {format_size(mask_size)} but {image_path} is {format_size(size)}. {hint}.")


def _decode_labels(frame: Frame) -> Image.Image:
    pixels = frame.decode(None)
    return pixels if isinstance(pixels, Image.Image) else convert_samples_to_image(pixels)


def _convert_map_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale 16-bit and 0-1 gray to 0-255. Pillow would clip it."""
    if values.dtype == np.uint8:
        return values
    return cv2.convertScaleAbs(np.nan_to_num(values.astype(np.float32)).clip(min=0), alpha=compute_uint8_scale(values))


def _decode_image(frame: Frame, minimum_size: Size | None) -> Pixels:
    """Return an 8-bit Pillow image, or (H, W, C) samples for any other sample type."""
    pixels = frame.decode(minimum_size)
    if isinstance(pixels, np.ndarray) or not (pixels.mode == "F" or pixels.mode.startswith("I")):
        return pixels
    samples = np.asarray(pixels)[..., None]
    if "transparency" in pixels.info:  # the transparent value of a 16-bit gray PNG
        return np.dstack([samples, (samples != pixels.info["transparency"]) * np.uint16(65535)])
    return samples


def _decode_rgb(frame: Frame, orientation: int, minimum_size: Size | None) -> np.ndarray:
    pixels = _decode_image(frame, minimum_size and _orient_size(minimum_size, orientation))
    if isinstance(pixels, np.ndarray):
        color = split_alpha(pixels)[0]
        if color.dtype != np.uint8:
            color = convert_to_uint8(color, frame.nodata)[0]
        rgb = np.array(np.broadcast_to(color, (*color.shape[:2], 3)), order="C")
    else:
        if pixels.mode == "P":
            pixels = pixels.convert("RGBA")  # straight to RGB, Pillow warns of a palette with transparency
        rgb = np.array(pixels if pixels.mode == "RGB" else pixels.convert("RGB"))
    return _apply_orientation(rgb, orientation)
