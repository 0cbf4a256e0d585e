"""Converting images with more than 8 bits per sample, such as thermal images, to uint8."""

import numpy as np

_MIN_NOMINAL_FRACTION = 0.25  # values that span less of their nominal range are stretched
_NOMINAL_TOLERANCE = 0.05  # resampling overshoots the nominal range
_FILL_VALUE_GAP = 4  # in multiples of the range of the other values


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Split (H, W, C) samples into (H, W, 1 or 3) color samples and an (H, W) uint8 alpha channel, if C is even."""
    if samples.shape[2] % 2:
        return samples, None
    opaque_value = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    alpha = np.nan_to_num(samples[..., -1] / np.float32(opaque_value)).clip(0, 1)
    return samples[..., :-1], (alpha * 255).round().astype(np.uint8)


def convert_to_uint8(samples: np.ndarray, nodata: float | None = None) -> tuple[np.ndarray, bool]:
    """Map ``samples`` linearly to 0-255, with one range for all channels. Also return whether they were stretched.

    Values that span at least a quarter of a nominal range (0-1, 0-255 or 0-65535) and reach its upper half are
    scaled by that range. Otherwise their own range, without outliers, is stretched. NaN,
    infinity and ``nodata`` become 0.
    """
    values = samples.astype(np.result_type(samples.dtype, np.float32))
    is_valid = np.isfinite(values)
    if nodata is not None:
        with np.errstate(over="ignore"):
            is_valid &= values != values.dtype.type(nodata)
    if not is_valid.any():
        return np.zeros(samples.shape, np.uint8), False

    low, high = _find_inlier_range(values[is_valid])
    nominal_maxima = (1, 255, 65535) if samples.dtype.kind == "f" else (255, 65535)
    nominal = next((limit for limit in nominal_maxima if high <= limit * (1 + _NOMINAL_TOLERANCE)), None)
    is_stretched = low < high and (
        nominal is None
        or high < nominal / 2
        or low < -nominal * _NOMINAL_TOLERANCE
        or high - low < nominal * _MIN_NOMINAL_FRACTION
    )
    if not is_stretched:
        low, high = 0, nominal or high

    values[~is_valid] = low
    values.clip(low, high, out=values)
    # Halving keeps the difference of two finite floats finite.
    values /= 2
    values -= low / 2
    values /= high / 2 - low / 2
    values *= 255
    return values.round(out=values).astype(np.uint8), is_stretched


def _find_inlier_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of finite ``values``, without fill values and hot or dead pixels."""
    # An undeclared fill value (0, -9999, 65535) can cover any area. It is an extreme far from all other values.
    minimum, maximum = float(values.min()), float(values.max())
    interior = values[(values > minimum) & (values < maximum)]
    if interior.size:
        low, high = _find_percentile_range(interior)
        gap = _FILL_VALUE_GAP * (high - low)
        if gap and low - minimum > gap:
            values = values[values > minimum]
        if gap and maximum - high > gap:
            values = values[values < maximum]

    values = _drop_distant_clusters(values)
    low, high = _find_percentile_range(values)
    if low < high:
        margin = (high - low) / 2
        with np.errstate(over="ignore"):
            values = values[(values >= low - margin) & (values <= high + margin)]
    return float(values.min()), float(values.max())


def _drop_distant_clusters(values: np.ndarray) -> np.ndarray:
    """Drop the values that a wide gap separates from the central 80%, such as a sensor's telemetry rows."""
    levels = np.unique(values).astype(np.float64)
    low, high = np.percentile(values, (10, 90), method="nearest").astype(np.float64)
    is_gap = np.diff(levels) > _FILL_VALUE_GAP * (high - low) if low < high else np.zeros(len(levels) - 1, bool)
    gap_starts, gap_ends = levels[:-1][is_gap], levels[1:][is_gap]
    lower = gap_ends[gap_ends <= low].max(initial=levels[0])
    upper = gap_starts[gap_starts >= high].min(initial=levels[-1])
    return values[(values >= lower) & (values <= upper)]


def _find_percentile_range(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, (1, 99), method="nearest")
    return float(low), float(high)
