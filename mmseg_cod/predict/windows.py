"""The geometry of the small-object search: which windows of an image the network receives."""

import math
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import NamedTuple

import numpy as np

from mmseg_cod.datasets.readers import format_size
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size

MIN_OBJECT_SIZE = 16
MAX_WINDOW_COUNT = 20_000  # per image
_WINDOW_SIDE_RATIO = 5  # window side / length of the smallest object that a view detects reliably
_OVERLAP_FRACTION = 0.25
_SCALE_STEP = 3
_MAX_WHOLE_VIEW_DISTORTION = 2  # a more elongated image is also predicted in parts
_MAX_WINDOW_DISTORTION = 1.5
_MAX_PART_ASPECT_RATIO = 24  # bounds the number of parts of a thin strip
_NOTE_DOWNSCALE_FACTOR = 3


class Rectangle(NamedTuple):
    """A rectangle in image pixels. ``bottom`` and ``right`` are exclusive."""

    top: float
    left: float
    bottom: float
    right: float

    @property
    def size(self) -> np.ndarray:
        return np.array([self.bottom - self.top, self.right - self.left])

    @property
    def area(self) -> float:
        return (self.bottom - self.top) * (self.right - self.left)

    def intersects(self, other: "Rectangle") -> bool:
        shares_rows = self.top < other.bottom and other.top < self.bottom
        return shares_rows and self.left < other.right and other.left < self.right

    def compute_subbox(self, map_size: tuple[int, ...], rows: slice, columns: slice) -> "Rectangle":
        """The box that ``map[rows, columns]`` covers, for a map of ``map_size`` that covers this box."""
        corners = np.array([[rows.start, columns.start], [rows.stop, columns.stop]]) * self.size / map_size
        return Rectangle(*(corners + self[:2]).ravel().tolist())


def check_min_object_size(min_object_size: float | None) -> None:
    if min_object_size is not None and not (
        isinstance(min_object_size, Real) and MIN_OBJECT_SIZE <= min_object_size < math.inf
    ):
        raise CODError(
            f"min_object_size must be a length of at least {MIN_OBJECT_SIZE} pixels, not {min_object_size!r}."
        )


def compute_window_side(min_object_size: float) -> int:
    """The side, in image pixels, of the smallest square windows of a search with ``min_object_size``.

    Each window is resized to the network's input size, so the side does not depend on the model.
    """
    check_min_object_size(min_object_size)
    return round(_WINDOW_SIDE_RATIO * min_object_size)


@dataclass(frozen=True)
class WindowLayout:
    """The windows of an image of ``image_size``. They have the aspect ratio of the network's ``input_size``.

    The side of a window that is not square is the square root of its area.
    """

    image_size: Size
    input_size: Size

    @property
    def image_box(self) -> Rectangle:
        return Rectangle(0, 0, *self.image_size)

    @property
    def _unit_size(self) -> np.ndarray:
        return np.divide(self.input_size, math.sqrt(math.prod(self.input_size)))

    @property
    def _side_range(self) -> list[float]:
        """The sides of the largest window inside the image, and of the smallest window that contains it."""
        return sorted((self.image_size / self._unit_size).tolist())

    @property
    def is_elongated(self) -> bool:
        short_side, long_side = self._side_range
        return long_side > _MAX_WHOLE_VIEW_DISTORTION * short_side

    def list_sides(self, min_object_size: float | None) -> list[float]:
        """The window side of each scale below the whole image, in descending order."""
        short_side, long_side = self._side_range
        sides = [max(short_side, long_side / _MAX_PART_ASPECT_RATIO)] if self.is_elongated else []
        if min_object_size is not None:
            coarsest_side = sides[0] if sides else math.sqrt(short_side * long_side)
            side: float = compute_window_side(min_object_size)
            max_side = coarsest_side
            while side < max_side:
                sides.append(side)
                side, max_side = side * _SCALE_STEP, coarsest_side / 1.5  # a scale near the coarsest is redundant
        return sorted(sides, reverse=True)

    def list_windows(self, min_object_size: float | None) -> list[Rectangle]:
        """Evenly spaced, overlapping windows that cover the image at each scale, largest first."""
        windows: list[Rectangle] = []
        for side in self.list_sides(min_object_size):
            height, width = size = np.minimum(np.ceil(side * self._unit_size), self.image_size).astype(int).tolist()
            free_lengths = np.subtract(self.image_size, size)
            counts = np.ceil(free_lengths / np.multiply(size, 1 - _OVERLAP_FRACTION)).astype(int) + 1
            if len(windows) + counts.prod() > MAX_WINDOW_COUNT:
                raise CODError(
                    f"min_object_size={min_object_size} needs more than {MAX_WINDOW_COUNT} windows for an image of "
                    f"{format_size(self.image_size)}. Increase it, or split the image."
                )
            tops, lefts = (np.linspace(0, free_lengths[axis], counts[axis], dtype=int).tolist() for axis in (0, 1))
            windows += [Rectangle(top, left, top + height, left + width) for top, left in product(tops, lefts)]
        return windows

    def center_window(self, box: Rectangle, side: float, min_size: np.ndarray) -> Rectangle:
        """A window of about ``side`` and at least ``min_size``, centered on ``box`` and shifted into the image."""
        side = min(max(side, *(min_size / self._unit_size)), self._side_range[0] * _MAX_WINDOW_DISTORTION)
        size = np.minimum(np.ceil(np.maximum(side * self._unit_size, min_size)), self.image_size)
        start = np.clip(np.round(box[:2] + (box.size - size) / 2), 0, self.image_size - size)
        return Rectangle(*np.concatenate([start, start + size]).astype(int).tolist())

    def describe_size_limit(self, resized_size: Size, has_parts: bool) -> str | None:
        """State which objects are too small without ``min_object_size``. None if the image is not much reduced.

        ``resized_size`` is that of the whole view, which exceeds ``input_size`` for a sliding-window model.
        """
        input_side = math.sqrt(math.prod(self.input_size))
        whole_view_side = input_side * math.sqrt(math.prod(self.image_size) / math.prod(resized_size))
        side = min([whole_view_side, *(self.list_sides(None) if has_parts else [])])
        if (factor := side / input_side) < _NOTE_DOWNSCALE_FACTOR:
            return None
        return (
            f"Images of {format_size(self.image_size)} are reduced {factor:.0f} times, so objects shorter than about "
            f"{round(side / _WINDOW_SIDE_RATIO, -1):.0f} pixels can be missed."
        )
