"""``gallery.html``, a page for reviewing a survey, and its preview images."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import numpy as np

from mmseg_cod.io.text import escape_unprintable
from mmseg_cod.predict.jobs import Job
from mmseg_cod.predict.objects import Box, DetectedObject
from mmseg_cod.predict.records import FileRecord

_PREVIEW_WIDTH, _PREVIEW_HEIGHT = 640, 480
_INSET_SIZE, _MAX_INSET_COUNT = 180, 3
_SMALL_OBJECT_LENGTH = 60  # in preview pixels; a shorter object gets a magnified inset
_BOX_COLOR, _BACKGROUND_VALUE = (255, 230, 0), 24


def _resize_region(rgb: np.ndarray, alpha: np.ndarray | None, region: Box, size: tuple[int, int]) -> np.ndarray:
    """Resize ``region`` of the image to ``size`` = (width, height). Transparent pixels become black."""
    pixels = rgb[region.slices] if alpha is None else cv2.copyTo(rgb[region.slices], alpha[region.slices])
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if size[0] < region.width else cv2.INTER_CUBIC)


def _draw_rectangle(image: np.ndarray, left: float, top: float, right: float, bottom: float) -> None:
    for color, thickness in (((0, 0, 0), 4), (_BOX_COLOR, 2)):
        cv2.rectangle(image, (round(left), round(top)), (round(right), round(bottom)), color, thickness)


def _draw_inset(rgb: np.ndarray, alpha: np.ndarray | None, box: Box) -> np.ndarray:
    height, width = rgb.shape[:2]
    side = min(max(round(1.5 * max(box.width, box.height)), 32), height, width)
    x = min(max(box.x + (box.width - side) // 2, 0), width - side)
    y = min(max(box.y + (box.height - side) // 2, 0), height - side)
    inset = _resize_region(rgb, alpha, Box(x, y, side, side), (_INSET_SIZE, _INSET_SIZE))
    _draw_rectangle(inset, 1, 1, _INSET_SIZE - 2, _INSET_SIZE - 2)
    return inset


def draw_preview(rgb: np.ndarray, alpha: np.ndarray | None, objects: Sequence[DetectedObject]) -> np.ndarray:
    """Return the reduced image with a box around each object. Magnified small objects are in a row below it."""
    height, width = rgb.shape[:2]
    scale = min(_PREVIEW_WIDTH / width, _PREVIEW_HEIGHT / height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    scene = _resize_region(rgb, alpha, Box(0, 0, width, height), size)
    for item in objects:
        x, y, box_width, box_height = (scale * value for value in item.box)
        _draw_rectangle(scene, x - 3, y - 3, x + box_width + 3, y + box_height + 3)
    small_boxes = [item.box for item in objects if scale * max(item.box[2:]) < _SMALL_OBJECT_LENGTH]
    if not small_boxes:
        return scene
    parts = [scene, np.hstack([_draw_inset(rgb, alpha, box) for box in small_boxes[:_MAX_INSET_COUNT]])]
    margins = [max(other.shape[1] for other in parts) - part.shape[1] for part in parts]
    return np.vstack(
        [
            np.pad(part, ((0, 0), (margin // 2, margin - margin // 2), (0, 0)), constant_values=_BACKGROUND_VALUE)
            for part, margin in zip(parts, margins, strict=True)
        ]
    )


def _build_url(path: Path, output_directory: Path) -> str:
    path, output_directory = Path(os.path.abspath(path)), Path(os.path.abspath(output_directory))
    if path.drive != output_directory.drive:
        return path.as_uri()
    return quote(os.fsencode(os.path.relpath(path, output_directory).replace(os.sep, "/")))


def _list_cards(job: Job, record: FileRecord, output_directory: Path) -> Iterator[dict[str, Any]]:
    file = escape_unprintable(record.file)
    if record.error is not None:
        yield {"file": file, "error": escape_unprintable(record.error), "confidence": -1}
    source_url = _build_url(job.source, output_directory)
    for frame in record.frames:
        yield {
            "file": file,
            "frameIndex": frame.frame_index,
            "timestamp": frame.timestamp,
            "objectCount": len(frame.objects),
            "confidence": frame.confidence,
            "preview": quote(os.fsencode(job.get_image_path(Path(), "gallery", frame.frame_index).as_posix())),
            "source": source_url if frame.timestamp is None else f"{source_url}#t={frame.timestamp}",
        }


def encode_gallery(results: Iterable[tuple[Job, FileRecord]], output_directory: Path) -> bytes:
    from jinja2 import Environment

    cards = [card for job, record in results for card in _list_cards(job, record, output_directory)]
    cards.sort(key=lambda card: -card["confidence"])
    template = Environment(autoescape=True).from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(cards=cards).encode()
