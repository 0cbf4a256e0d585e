"""What the tables store about one input file. A record holds no arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from mmseg_cod.predict.objects import Box
from mmseg_cod.predict.prediction import Prediction

_CONFIDENCE_DIGITS = 4


class ObjectRecord(NamedTuple):
    box: Box
    area: int
    confidence: float
    rle: str | None = None  # the mask as COCO's compressed run-length counts


class FrameRecord(NamedTuple):
    """An image, or one frame of a video or of a multi-frame image."""

    height: int
    width: int
    objects: Sequence[ObjectRecord]  # by descending confidence
    frame_index: int | None = None  # None for a single image
    timestamp: float | None = None  # in seconds, for a video

    @property
    def confidence(self) -> float:
        """The highest confidence of an object, or 0."""
        return self.objects[0].confidence if self.objects else 0.0


class FileRecord(NamedTuple):
    """One input file. A failed file has an ``error`` and no ``frames``."""

    file: str  # relative to the input directory, with forward slashes
    frames: Sequence[FrameRecord] = ()
    error: str | None = None
    frame_rate: float | None = None  # of a video


def build_frame_record(
    prediction: Prediction, frame_index: int | None = None, timestamp: float | None = None
) -> FrameRecord:
    objects = [
        ObjectRecord(item.box, item.area, round(item.confidence, _CONFIDENCE_DIGITS)) for item in prediction.objects
    ]
    height, width = prediction.mask.shape
    return FrameRecord(height, width, objects, frame_index, timestamp)
