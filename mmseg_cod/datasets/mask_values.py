"""Binarizing a decoded mask: the automatic rules, and the ``mask_foreground`` option that overrides them."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.intensity import split_alpha

Foreground = str | int | Sequence[int] | None
"""``"nonzero"``, ``"bright"`` (above 128 of 255), or the object's stored values: ``1``, ``[1, 2]``."""

STANDARD_THRESHOLD = 128
_NOISE_TOLERANCE = 16  # the maximum shift, in uint8 values, that lossy compression causes in a uniform region
_MAX_NOISELESS_VALUE_COUNT = 16  # a lossless mask with at most this many distinct values has no compression noise


class AmbiguousMaskError(Exception):
    """The mask has no unique binarization. The message describes its values."""


def parse_foreground(foreground: Foreground) -> str | tuple[int, ...] | None:
    """Validate the ``mask_foreground`` option, and convert values in any notation (``"1,2"``) to a tuple."""
    if foreground is None or foreground in ("nonzero", "bright"):
        return foreground  # type: ignore[return-value]
    try:
        return tuple(int(value) for value in str(foreground).strip("[](),").split(","))
    except ValueError:
        raise CODError(f"mask_foreground is {foreground!r}. Use nonzero, bright, or values such as 1 or 1,2.") from None


def extract_foreground(image: Image.Image, foreground: Foreground, lossy: bool) -> np.ndarray:
    """Binarize a decoded mask of any mode to an (H, W) bool array."""
    rule = parse_foreground(foreground)
    if isinstance(rule, tuple) and image.mode == "P":
        return np.isin(np.asarray(image), rule)
    values = composite_on_black(image)
    if rule is None:
        return _binarize_color(values, lossy) if values.ndim == 3 else _binarize_gray(values, lossy)
    if values.ndim == 3:
        values = values.max(axis=2)
    if rule == "nonzero":
        return values != 0
    if rule == "bright":
        return _convert_labels_to_uint8(values) > STANDARD_THRESHOLD
    return np.isin(values, rule)


def composite_on_black(image: Image.Image) -> np.ndarray:
    """Alpha-composite ``image`` on black. The result is (H, W) if it is gray, otherwise (H, W, 3) uint8."""
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    *channels, alpha = cv2.split(np.asarray(image.convert("RGBA")))
    if not alpha.any() and not any(map(np.ptp, channels)):
        return alpha  # fully transparent and uniform
    if alpha.min() != alpha.max():
        if all(np.ptp(channel[alpha > 0]) == 0 for channel in channels):
            return alpha  # one color, possibly black, on a transparent background
        channels = [cv2.multiply(channel, alpha, scale=1 / 255) for channel in channels]
    red, green, blue = channels
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else cv2.merge(channels)


def convert_samples_to_image(samples: np.ndarray) -> Image.Image:
    """Convert the (H, W, C) samples of a mask or map to a Pillow image. Opaque gray samples keep their values."""
    color, alpha = split_alpha(samples)
    if (color == color[..., :1]).all() or color.shape[2] == 1:
        if alpha is None or alpha.min() == alpha.max() != 0:
            return Image.fromarray(color[..., 0].astype(np.float32 if color.dtype.kind == "f" else np.int32))
        color = color[..., :1]
    channels = [_convert_labels_to_uint8(np.nan_to_num(color))]
    if alpha is not None:
        channels.append(alpha)
    return Image.fromarray(np.dstack(channels))


def compute_uint8_scale(values: np.ndarray) -> float:
    """Return the factor that scales 16-bit values, or floats in [0, 1], to [0, 255]."""
    peak = np.nanmax(values)
    return 1 / 257 if peak > 255 else 255 if values.dtype.kind == "f" and peak <= 1 else 1


def _convert_labels_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale to 0-255, rounding up so that no label becomes background."""
    if values.dtype == np.uint8:
        return values
    return np.ceil(values * compute_uint8_scale(values) - 1e-4).clip(0, 255).astype(np.uint8)


def _binarize_gray(values: np.ndarray, lossy: bool) -> np.ndarray:
    if values.dtype != np.uint8:
        unique_values = np.unique(values)
        if (
            not unique_values[0] >= 0
            or not np.isfinite(unique_values[-1])
            or (len(unique_values) > 2 and 255 < unique_values[-1] < 2**15)
        ):
            raise AmbiguousMaskError(_describe_values(unique_values))
        values = _convert_labels_to_uint8(values)
    peak = int(values.max())
    is_nonzero = values > 0
    if np.count_nonzero(is_nonzero) == np.count_nonzero(values == peak) < values.size or peak == 0:
        return is_nonzero  # 0 and one other value

    counts = np.bincount(values.ravel(), minlength=256)
    unique_values = np.flatnonzero(counts)
    if peak == 1 or unique_values[0] > 255 - _NOISE_TOLERANCE:
        return is_nonzero
    has_label_ids = unique_values[unique_values < 255].max() < 2 * _NOISE_TOLERANCE and (peak < 255 or not lossy)
    if has_label_ids or unique_values[0] > peak // 4:
        raise AmbiguousMaskError(_describe_values(unique_values))

    # Intermediate values along edges are anti-aliasing. Uniform regions of them are another label, or not a mask.
    foreground_value = peak if peak >= 255 - 2 * _NOISE_TOLERANCE else peak // 2 + int(counts[peak // 2 :].argmax())
    background_tolerance = _NOISE_TOLERANCE if lossy or len(unique_values) > _MAX_NOISELESS_VALUE_COUNT else 0
    foreground_tolerance = _NOISE_TOLERANCE if background_tolerance or foreground_value > 255 - _NOISE_TOLERANCE else 0
    is_intermediate = (values > background_tolerance) & (
        np.abs(values.astype(np.int16) - foreground_value) > foreground_tolerance
    )
    is_uniform = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    intermediate_count = np.count_nonzero(is_intermediate)
    if intermediate_count > values.size / 2 or np.count_nonzero(is_intermediate & is_uniform) > intermediate_count / 4:
        raise AmbiguousMaskError(_describe_values(unique_values))
    return values > (STANDARD_THRESHOLD if foreground_value >= 192 else foreground_value // 2)


def compute_color_fraction(rgb: np.ndarray, noisy: bool) -> np.ndarray:
    """Return each pixel's (H, W) fraction of the foreground color. Several colors raise ``AmbiguousMaskError``."""
    brightness = rgb.max(axis=2)
    foreground_color = np.percentile(rgb[brightness > brightness.max() // 2], 50, axis=0, method="nearest").astype(
        np.float32
    )
    luma = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG subsamples chroma, but not luma
    fraction = rgb @ (luma / max(float(foreground_color @ luma), 1e-3))
    has_other_hue = np.zeros(fraction.shape, bool)
    for channel, value in enumerate(foreground_color):
        has_other_hue |= np.abs(rgb[..., channel] - fraction * value) > foreground_color.max() / 4
    if (cv2.erode(has_other_hue.view(np.uint8), np.ones((5, 5), np.uint8)) if noisy else has_other_hue).any():
        raise AmbiguousMaskError("has several colors")
    return fraction


def _binarize_color(rgb: np.ndarray, lossy: bool) -> np.ndarray:
    """Binarize a mask of one color on black, with anti-aliased edges."""
    noisy = lossy or Image.fromarray(rgb).getcolors(256) is None
    fraction = compute_color_fraction(rgb, noisy)
    if fraction.min() > 0.25:
        raise AmbiguousMaskError("has no black background")
    if not noisy:
        fraction /= fraction.max()
    try:
        return _binarize_gray((fraction.clip(0, 1) * 255).round().astype(np.uint8), noisy)
    except AmbiguousMaskError:
        raise AmbiguousMaskError("has several shades of one color") from None


def _describe_values(unique_values: np.ndarray) -> str:
    if len(unique_values) > 8:
        return f"has {len(unique_values)} values from {unique_values[0]:g} to {unique_values[-1]:g}"
    return f"has the values {{{', '.join(f'{value:g}' for value in unique_values)}}}"
