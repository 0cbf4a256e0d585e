"""Opening an image file of any supported format as a list of frames, and reporting decoder errors."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import MAX_PIXELS, Frame, Size, UnsupportedImageError, import_decoder, wrap_pillow_image
from mmseg_cod.io.image_metadata import PNG_SIGNATURE, iterate_copies_without_metadata, remove_invalid_png_chunks
from mmseg_cod.io.tiff_pages import list_tiff_frames

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".avi", ".divx", ".mkv", ".webm", ".wmv", ".asf"}
    | {".mts", ".m2ts", ".m2t", ".ts", ".tod", ".mpg", ".mpeg", ".m2v", ".vob", ".flv", ".ogv", ".mxf", ".dv"}
    | {".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_FORMATS_WITH_FRAMES = ("GIF", "PNG", "WEBP", "AVIF", "HEIF")  # the frames of MPO are previews, those of PSD layers


@contextmanager
def translate_decoder_errors(name: str | Path) -> Iterator[None]:
    """Raise a CODError for any exception: on corrupt input, the decoders raise nearly every built-in type."""
    try:
        yield
    except CODError:
        raise
    except Exception as error:
        if isinstance(error, UnidentifiedImageError) and Path(name).suffix.lower() in VIDEO_SUFFIXES:
            raise CODError(f"{name} is a video. Use `mmseg-cod predict` for videos.") from None
        raise CODError(f"{name}{_describe_error(error)}") from None


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnsupportedImageError):
        return f" {error}"
    if isinstance(error, Image.DecompressionBombError):
        return f" is over the limit of {MAX_PIXELS:,} pixels. Scale it down."
    if isinstance(error, MemoryError) or (isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem):
        return " does not fit in the available memory. Scale it down, or free memory."
    if isinstance(error, UnidentifiedImageError):
        return " is not an image, or is damaged. Replace it with a JPEG or PNG."
    # EINVAL is the result of seeking to a corrupt offset.
    if isinstance(error, OSError) and error.strerror and error.errno != errno.EINVAL:
        return f": {error.strerror}."
    return f" is truncated or damaged ({' '.join(str(error).split())[:200]}). Copy or download it again."


@contextmanager
def open_frames(path: str | Path) -> Iterator[list[Callable[[], Frame]]]:
    """Yield one function per frame, which opens that frame. Exceptions in the block become CODErrors."""
    with translate_decoder_errors(path):
        if stat.S_ISFIFO(os.stat(path).st_mode):  # opening it would block
            raise UnsupportedImageError("is a named pipe. Save the image to a regular file.")
        with open(path, "rb") as file:
            header = file.read(64)
            file.seek(0)
            if header.startswith(tuple(TiffImagePlugin.PREFIXES)):
                yield list_tiff_frames(file)
            elif header.startswith(PNG_SIGNATURE) and _is_16_bit_color_png(header):
                yield _list_16_bit_png_frames(remove_invalid_png_chunks(file))
            else:
                yield _list_pillow_frames(_open_with_pillow(file, header))


def _open_with_pillow(file: BinaryIO, header: bytes) -> Image.Image:
    if header.startswith(PNG_SIGNATURE):
        return Image.open(remove_invalid_png_chunks(file))
    if header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS and b"avif" not in header:
        # The class is used directly, because registering the plugin would affect the whole process.
        return import_decoder("pillow_heif", "a HEIC image").HeifImageFile(file)
    try:
        return Image.open(file)
    except Exception:
        if header.startswith(b"\xff\xd8") or header[8:12] in (b"avif", b"avis", b"mif1"):
            file.seek(0)
            for copy in iterate_copies_without_metadata(file.read()):
                with suppress(Exception):
                    return Image.open(copy)
        raise


def _list_pillow_frames(image: Image.Image) -> list[Callable[[], Frame]]:
    def open_frame(index: int) -> Frame:
        image.seek(index)
        return wrap_pillow_image(image)

    if image.format not in _FORMATS_WITH_FRAMES:
        return [partial(wrap_pillow_image, image)]
    first_index = int(image.info.get("default_image", False))  # an APNG's static fallback is not a frame
    return [partial(open_frame, index) for index in range(first_index, image.n_frames)]  # type: ignore[attr-defined]


def _is_16_bit_color_png(header: bytes) -> bool:
    return header[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # bit depth and color type


def _list_16_bit_png_frames(file: BinaryIO) -> list[Callable[[], Frame]]:
    """Decode with OpenCV, because Pillow discards the low byte of 16-bit color samples."""

    def decode_samples(_minimum_size: Size | None) -> np.ndarray:
        file.seek(0)
        samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise ValueError("invalid PNG data")
        return samples[..., [2, 1, 0, 3][: samples.shape[2]]]

    frames = _list_pillow_frames(Image.open(file))
    return frames if len(frames) > 1 else [lambda: frames[0]()._replace(decode=decode_samples)]
