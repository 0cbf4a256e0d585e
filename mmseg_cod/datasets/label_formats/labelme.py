"""LabelMe JSON: one file for each image, with shapes in pixels of the image after EXIF orientation."""

from itertools import chain
from pathlib import Path

import msgspec

from mmseg_cod.datasets.label_formats.files import (
    Side,
    has_json_keys,
    normalize_category,
    pack_points,
    parse_size,
    read_label_json,
)
from mmseg_cod.datasets.labels import Label, Shape
from mmseg_cod.io.errors import CODError

_POINT_COUNTS = {"rectangle": (2, 4), "oriented_rectangle": (4,), "circle": (2,), "mask": (2,)}
_LINE_TYPES = ("line", "linestrip", "point", "points")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: bytes | None = None  # msgspec decodes the base64


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_height: Side | None = None
    image_width: Side | None = None


def is_labelme_file(path: Path) -> bool:
    return has_json_keys(path, "shapes") and not has_json_keys(path, "file_name")  # a COCO category can be "shapes"


def read_labelme_label(path: Path, image: Path) -> Label:
    document = read_label_json(path, _Document, "LabelMe")
    shapes = tuple(_convert_shape(shape, path) for shape in document.shapes)
    return Label(path, image, parse_size(document.image_height, document.image_width, path), shapes)


def _convert_shape(shape: _Shape, path: Path) -> Shape:
    # "rotation" is X-AnyLabeling's name for an oriented rectangle.
    shape_type = "oriented_rectangle" if shape.shape_type == "rotation" else shape.shape_type or "polygon"
    if shape_type == "polygon":
        kind = "labelme_polygon" if len(shape.points) >= 3 else "line"
    elif shape_type in _LINE_TYPES:
        kind = "line"
    elif shape_type not in _POINT_COUNTS:
        raise CODError(f"{path} has the unknown shape_type {shape_type!r}. Draw the object as a polygon.")
    elif len(shape.points) not in _POINT_COUNTS[shape_type]:
        raise CODError(
            f"{path} has a shape of type {shape_type} with {len(shape.points)} points, "
            f"expected {_POINT_COUNTS[shape_type][0]}. Draw it again."
        )
    else:
        kind = f"labelme_{shape_type}"
    return Shape(normalize_category(shape.label), kind, pack_points(chain(*shape.points)), shape.mask or b"")
