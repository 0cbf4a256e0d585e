"""COCO JSON: one file with the polygons and RLE masks of all images of a set."""

from collections import defaultdict
from pathlib import Path

import msgspec

from mmseg_cod.datasets.file_index import derive_sample_name
from mmseg_cod.datasets.label_formats.files import (
    PathResolver,
    Side,
    has_json_keys,
    normalize_category,
    pack_points,
    parse_size,
    read_label_json,
    split_foreign_path,
)
from mmseg_cod.datasets.labels import Label, Shape
from mmseg_cod.io.errors import CODError


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: Side | None = None
    width: Side | None = None


class _RLE(msgspec.Struct):
    size: tuple[Side, Side]
    counts: list[Side] | str


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str | None = None
    segmentation: list[list[float]] | _RLE | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def is_coco_file(path: Path) -> bool:
    return has_json_keys(path, "images", "file_name") or has_json_keys(path, "annotations", "image_id")


def read_coco_labels(path: Path, image_directory: Path, require_images: bool) -> tuple[dict[str, Label], list[str]]:
    """The label of each image that the file lists, by sample name, and the errors."""
    document = read_label_json(path, _Document, "COCO")
    category_names = {str(category.id): normalize_category(category.name) for category in document.categories}
    annotations = defaultdict(list)
    for annotation in document.annotations:
        annotations[str(annotation.image_id)].append(annotation)

    sibling_resolver, image_resolver = PathResolver(path.parent), PathResolver(image_directory)
    labels: dict[str, Label] = {}
    file_names: dict[str, str] = {}
    errors = []
    for entry in document.images:
        try:
            if (image_id := str(entry.id)) in file_names:
                raise CODError(
                    f"{path} gives the id {image_id} to {file_names[image_id]} and {entry.file_name}. "
                    "Give each image its own id."
                )
            file_names[image_id] = entry.file_name
            parts = split_foreign_path(entry.file_name)
            image = sibling_resolver.resolve_exactly(parts) if len(parts) > 1 else None  # as `predict` writes it
            image = image or image_resolver.resolve(entry.file_name)
            if not image and (require_images or not parts):
                raise CODError(
                    f"{path} lists {entry.file_name!r}, which is not in {image_directory}. Add the image, "
                    "or remove its entry."
                )
            image = image or image_directory.joinpath(*parts)
            is_in_image_directory = image.parts[: len(image_directory.parts)] == image_directory.parts
            if (name := derive_sample_name(image, image_directory if is_in_image_directory else path.parent)) in labels:
                raise CODError(f"{path} lists {labels[name].image} and {image}, which have the same stem. Remove one.")
            labels[name] = _build_label(path, image, entry, annotations.get(image_id, []), category_names)
        except CODError as error:
            errors.append(str(error))
    errors += [
        f"{path} has annotations for the image_id {image_id}, which is not in its images. Add the image's entry."
        for image_id in annotations
        if image_id not in file_names
    ]
    return labels, errors


def _build_label(
    path: Path, image: Path, entry: _Image, annotations: list[_Annotation], category_names: dict[str, str]
) -> Label:
    size = parse_size(entry.height, entry.width, path)
    shapes = []
    for annotation in annotations:
        category = category_names.get(str(annotation.category_id), str(annotation.category_id))
        if isinstance(rle := annotation.segmentation, _RLE):
            size = size or parse_size(*rle.size, path)
            if rle.size != size:
                raise CODError(
                    f"{path} has an RLE mask of {rle.size[1]}x{rle.size[0]} for {entry.file_name}, whose width and "
                    f"height are {entry.width}x{entry.height}. An RLE's size is [height, width]. Export it again."
                )
            if not (counts := _compress_counts(rle)):
                raise CODError(
                    f"{path} has an RLE mask for {entry.file_name} whose counts do not cover its "
                    f"{rle.size[1]}x{rle.size[0]} pixels. Export it again."
                )
            shapes.append(Shape(category, "coco_rle", bitmap=counts))
        elif polygons := [polygon for polygon in rle or () if polygon]:
            if any(len(polygon) % 2 for polygon in polygons):
                raise CODError(f"{path} has a polygon with an odd coordinate count for {entry.file_name}. Correct it.")
            shapes += [
                Shape(category, "coco_polygon" if len(polygon) >= 6 else "line", pack_points(polygon))
                for polygon in polygons
            ]
        else:
            shapes.append(Shape(category, "box"))
    return Label(path, image, size, tuple(shapes), is_in_shared_file=True)


def _compress_counts(rle: _RLE) -> bytes | None:
    """Return the compressed form of ``rle.counts``, or None if an uncompressed list does not cover the mask."""
    from pycocotools import mask as coco_mask

    if isinstance(rle.counts, str):
        return rle.counts.encode(errors="replace")
    if sum(rle.counts) != rle.size[0] * rle.size[1]:
        return None
    return coco_mask.frPyObjects({"size": list(rle.size), "counts": rle.counts}, *rle.size)["counts"]
