"""Correcting the whole image's prediction with extra views, for both ``Predictor`` and ``CODSegmentor.predict``.

Candidates come from the whole view, and then from the windows of each scale, largest first. Each candidate that is
not yet on the map is predicted again in a window centered on it, and only that close-up changes the map. So a
window's border never appears in the result, and a smaller window never splits an object that a larger one found.
All decisions use calibrated probabilities, and none depends on the user's threshold.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from mmseg_cod.io.resizing import convert_to_size, resize_image
from mmseg_cod.predict.candidates import (
    FOREGROUND_PROBABILITY,
    Candidate,
    compute_distance,
    find_bounds,
    find_candidates,
    label_new_regions,
)
from mmseg_cod.predict.patches import Patch, render_patches
from mmseg_cod.predict.settings import ViewSettings
from mmseg_cod.predict.views import compute_probability, compute_view_logits
from mmseg_cod.predict.windows import Rectangle, WindowLayout

_CONFIDENT_PROBABILITY = 0.9
_CLOSE_UP_AREA_FRACTION = 0.1  # of a close-up, covered by its candidate
_CLOSE_UP_LENGTH_RATIO = 1.5  # minimum close-up side / candidate length, and the growth of a close-up that cuts it
_MAX_ZOOM = 8  # side of the candidate's view / side of its close-up
_MAX_CLOSE_UP_COUNT = 3  # per candidate
_SMALL_WINDOW_FRACTION = 0.5  # of the image's area. A candidate is small if its close-up is below this.
_MAX_WINDOW_FRACTION = 0.8  # a larger close-up would repeat the whole view
_MAX_CLOSE_UP_CONFIDENCE = 0.99  # a network is overconfident about any region that is centered and enlarged
_MAX_ODDS_DIVISOR = 32  # otherwise a search with thousands of windows could accept nothing


def _combine_confidences(candidate_confidence: float, close_up_confidence: float, view_count: int) -> float:
    """Multiply the odds of two views, and divide by ``view_count``, since each view can yield a false candidate."""
    close_up_confidence = min(close_up_confidence, _MAX_CLOSE_UP_CONFIDENCE)
    positive_weight = candidate_confidence * close_up_confidence
    negative_weight = min(view_count, _MAX_ODDS_DIVISOR) * (1 - candidate_confidence) * (1 - close_up_confidence)
    return positive_weight and positive_weight / (positive_weight + negative_weight)


class ImageSearch:
    """The extra views of one image.

    Args:
        network: Maps (B, 3, H, W) RGB in 0 to 255, with (H, W) = ``layout.input_size``, to (B, 1, H, W) logits.
        settings: The flip and the calibration of each view.
        layout: The sizes of the image and of the network's input.
        read_image: Returns the (H, W, 3) uint8 RGB image at full size. It is called at most once, on demand.
        batch_size: Windows per call of ``network``.
        transform: Applied to the pixels of each window before they are resized.
    """

    def __init__(
        self,
        network: Callable[[np.ndarray], np.ndarray],
        settings: ViewSettings,
        layout: WindowLayout,
        read_image: Callable[[], np.ndarray],
        batch_size: int = 1,
        transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self._network, self._settings, self._layout = network, settings, layout
        self._read_image, self._batch_size, self._transform = read_image, batch_size, transform

    def compute_patches(self, whole_probability: np.ndarray, min_object_size: float | None = None) -> list[Patch]:
        """Return the corrections of ``whole_probability``, the whole view's map at the network's resolution."""
        image_box, windows = self._layout.image_box, self._layout.list_windows(min_object_size)
        candidates, view_count = find_candidates(image_box, whole_probability, []), 1 + len(windows)
        if not windows and any(map(self._is_large_and_confident, candidates)):
            return []
        patches = [Patch(image_box, whole_probability)]
        for candidate in candidates:
            if self._center_window(candidate).area < _MAX_WINDOW_FRACTION * image_box.area:
                patches += self._confirm_candidate(candidate, patches[1:], view_count)
        for window, probability in zip(windows, self._predict_windows(windows), strict=True):
            for candidate in find_candidates(window, probability, patches):
                if candidate.box.size.max() >= (min_object_size or 0) / 2:  # a view can show half of an object
                    patches += self._confirm_candidate(candidate, patches, view_count)
        return patches[1:]

    @cached_property
    def _image(self) -> np.ndarray:
        return self._read_image()

    def _predict_windows(self, windows: Sequence[Rectangle]) -> Iterator[np.ndarray]:
        """Yield the calibrated probability map of each window, at no more than the image's resolution."""
        input_size = self._layout.input_size
        for start in range(0, len(windows), self._batch_size):
            batch = windows[start : start + self._batch_size]
            crops = (self._image[int(top) : int(bottom), int(left) : int(right)] for top, left, bottom, right in batch)
            images = np.stack([resize_image(self._transform(crop), input_size) for crop in crops])
            view_logits = compute_view_logits(self._network, images.transpose(0, 3, 1, 2), self._settings)
            for window, logits in zip(batch, view_logits, strict=True):
                output_size = convert_to_size(np.minimum(window.size, input_size))
                yield compute_probability(logits, self._settings, input_size, output_size)

    def _center_window(self, candidate: Candidate, min_side: float = 0) -> Rectangle:
        side = max(math.sqrt(candidate.area / _CLOSE_UP_AREA_FRACTION), candidate.view.size.max() / _MAX_ZOOM, min_side)
        return self._layout.center_window(candidate.box, side, candidate.box.size * _CLOSE_UP_LENGTH_RATIO)

    def _is_large_and_confident(self, candidate: Candidate) -> bool:
        is_large = self._center_window(candidate).area >= _SMALL_WINDOW_FRACTION * self._layout.image_box.area
        return is_large and candidate.confidence >= _CONFIDENT_PROBABILITY

    def _compute_border_distance(self, window: Rectangle, size: tuple[int, ...]) -> np.ndarray:
        """``compute_distance`` from those borders of ``window`` that are not borders of the image."""
        mask = np.zeros(size, bool)
        borders = (mask[0], mask[:, 0], mask[-1], mask[:, -1])
        for border, is_interior in zip(borders, np.not_equal(window, self._layout.image_box), strict=True):
            border |= is_interior
        return compute_distance(mask)

    def _confirm_candidate(
        self, candidate: Candidate, known_patches: list[Patch], view_count: int, can_zoom: bool = True
    ) -> list[Patch]:
        """Return the patches that replace ``candidate`` by its close-up, and keep the objects of ``known_patches``.

        The close-up grows while its border cuts the object. If the last one still does, there is no patch.
        With ``can_zoom``, an object that is small in its close-up gets a closer one, and a second patch.
        """
        window = self._center_window(candidate)
        for _ in range(_MAX_CLOSE_UP_COUNT):
            (probability,) = self._predict_windows([window])
            candidate_mask = candidate.render_mask(window, probability.shape)
            known_probability = render_patches(known_patches, window, probability.shape)
            labels = label_new_regions(probability > FOREGROUND_PROBABILITY, known_probability)
            object_mask = np.isin(labels, labels[candidate_mask]) & (labels > 0)
            border_distance = self._compute_border_distance(window, probability.shape)
            if not (border_distance[object_mask] < 1).any():
                break
            extent = Candidate.from_mask(window, probability, object_mask | candidate_mask)
            window = self._center_window(extent, _CLOSE_UP_LENGTH_RATIO * math.sqrt(window.area))
        else:
            return []
        mask = object_mask | candidate_mask
        weight = np.clip(2 - compute_distance(mask), 0, 1) * np.minimum(border_distance, 1)
        if not weight.any():
            return []
        confidence = _combine_confidences(candidate.confidence, float(probability[mask].max()), view_count)
        bounds = find_bounds(weight > 0)
        values = np.maximum(np.minimum(probability[bounds], confidence), known_probability[bounds])
        patches = [Patch(window.compute_subbox(weight.shape, *bounds), values, weight[bounds].copy())]
        if can_zoom and object_mask.any():
            refined = Candidate.from_mask(window, probability, object_mask)._replace(confidence=candidate.confidence)
            if self._center_window(refined).area < _SMALL_WINDOW_FRACTION * window.area:
                patches += self._confirm_candidate(refined, known_patches, view_count, can_zoom=False)
        return patches
