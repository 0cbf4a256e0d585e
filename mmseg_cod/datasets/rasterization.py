"""Drawing a label's shapes, each with the pixel convention of its format's own library."""

import io
import math

import cv2
import numpy as np
from PIL import Image, ImageDraw

from mmseg_cod.datasets.labels import BACKGROUND_CATEGORIES, Label, Shape
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import translate_decoder_errors
from mmseg_cod.io.image_frame import Size, check_size

# Coordinates are truncated to pixel indices, and rounding to six decimals can put one this far below its index.
_YOLO_ROUNDING = 5.01e-7


class _InvalidShapeError(Exception):
    """The message follows the label's name."""


def rasterize_label(label: Label, size: Size) -> np.ndarray:
    """The (H, W) bool union of the object shapes. As in LabelMe, a background shape erases the shapes before it."""
    if not (shapes := [shape for shape in label.shapes if shape.kind not in ("box", "line")]):
        return np.zeros(size, bool)
    try:
        if shapes[0].kind.startswith("labelme"):
            return _rasterize_labelme(shapes, label, size)
        rasterize_shapes = _rasterize_coco if shapes[0].kind.startswith("coco") else _rasterize_yolo
        return rasterize_shapes(list(filter(label.is_object, shapes)), size)
    except _InvalidShapeError as error:
        raise CODError(f"{label} {error}") from None


def _unpack_pixel_points(shape: Shape, size: Size) -> np.ndarray:
    """(N, 2) x and y. The bounds also limit the memory of pycocotools, which is linear in a polygon's perimeter."""
    points, sides = np.frombuffer(shape.points).reshape(-1, 2), np.array(size[::-1])
    is_near_image = (np.abs(points) <= 4 * max(size)).all()  # false for NaN
    if not is_near_image or (points.min(axis=0) > sides).any() or (points.max(axis=0) < 0).any():
        raise _InvalidShapeError(
            f"has a shape of {shape.category!r} outside its {size[1]}x{size[0]} image. Correct the shape, "
            "or the image size that the file states."
        )
    if points.max() <= 1 and (points % 1).any():
        raise _InvalidShapeError(f"has a shape of {shape.category!r} with coordinates in 0-1. Convert them to pixels.")
    return points


def _rasterize_coco(shapes: list[Shape], size: Size) -> np.ndarray:
    from pycocotools import mask as coco_mask

    rles = [{"size": list(size), "counts": shape.bitmap} for shape in shapes if shape.kind == "coco_rle"]
    if any(_count_rle_pixels(shape.bitmap) != size[0] * size[1] for shape in shapes if shape.kind == "coco_rle"):
        raise _InvalidShapeError(
            f"has an RLE mask whose counts do not cover its {size[1]}x{size[0]} pixels. Export it again."
        )
    # Only the polygons are merged: pycocotools stops merging at the empty runs that a file's RLE can have.
    if polygons := [_unpack_pixel_points(shape, size).ravel().tolist() for shape in shapes if shape.points]:
        rles.append(coco_mask.merge(coco_mask.frPyObjects(polygons, *size)))
    mask = np.zeros(size, np.uint8, order="F")  # the memory order of the decoded masks
    for rle in rles:
        mask |= coco_mask.decode(rle)
    return cv2.transpose(mask.T).view(bool)


def _count_rle_pixels(counts: bytes) -> int | None:
    """Sum the runs of a compressed RLE, or return None if it is malformed. pycocotools decodes it unchecked."""
    runs: list[int] = []
    value = shift = 0
    for character in counts:
        if not 0 <= (code := character - 48) < 64 or shift > 30:
            return None
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:  # the last group of a value: 0x10 is the sign, and later runs are stored as differences
            runs.append(value - (1 << shift if code & 0x10 else 0) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return None if shift or min(runs) < 0 else sum(runs)


def _rasterize_labelme(shapes: list[Shape], label: Label, size: Size) -> np.ndarray:
    canvas = Image.new("L", size[::-1])
    draw = ImageDraw.Draw(canvas)
    for shape in shapes:
        if not (value := int(label.is_object(shape))) and shape.category.lower() not in BACKGROUND_CATEGORIES:
            continue
        points = _unpack_pixel_points(shape, size)
        if shape.kind == "labelme_mask":
            canvas.paste(value, tuple(points.min(axis=0).round().astype(int).tolist()), _decode_labelme_mask(shape))
        elif shape.kind == "labelme_circle":
            radius = math.dist(*points)
            draw.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=value, outline=value)
        elif shape.kind == "labelme_rectangle":
            draw.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=value, outline=value)
        else:
            draw.polygon(points.ravel().tolist(), fill=value, outline=value)
    return np.array(canvas).view(bool)


def _decode_labelme_mask(shape: Shape) -> Image.Image:
    try:
        with translate_decoder_errors("mask"), Image.open(io.BytesIO(shape.bitmap), formats=["PNG"]) as patch:
            check_size(patch.height, patch.width)
            return Image.fromarray(np.asarray(patch.convert("L")) > 0)
    except CODError:
        raise _InvalidShapeError(f"has a mask of {shape.category!r} that is not a valid PNG. Draw it again.") from None


def _rasterize_yolo(shapes: list[Shape], size: Size) -> np.ndarray:
    mask = np.zeros(size, np.uint8)
    for shape in shapes:  # a single call would leave the overlap of two polygons empty
        points = (np.frombuffer(shape.points).reshape(-1, 2) + _YOLO_ROUNDING) * size[::-1]
        cv2.fillPoly(mask, [points.astype(np.int32)], (1,))
    return mask.view(bool)
