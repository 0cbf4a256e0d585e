"""Write the same masks as mask files, COCO, LabelMe and YOLO, read each back as a dataset, and print the agreement.

python benchmarks/label_formats.py DATA_ROOT [--count N]
"""

import argparse
import base64
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask
from scipy.spatial import KDTree

from mmseg_cod.datasets.layouts import find_sets, join_sets
from mmseg_cod.datasets.readers import read_mask
from mmseg_cod.io.text import format_table

Masks = Mapping[str, np.ndarray]
"""(H, W) bool masks by the file name of their image in ``images/``."""


def trace_polygons(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (N, 2) x and y indices of each component's border pixels. A cut of zero width joins each hole to it."""
    contours, hierarchy = cv2.findContours(mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    polygons = {index: contour[:, 0] for index, contour in enumerate(contours) if hierarchy[0, index, 3] < 0}
    for index, contour in enumerate(contours):
        if (parent := hierarchy[0, index, 3]) >= 0:
            hole, outline = contour[:, 0], polygons[parent]
            distances, nearest = KDTree(outline).query(hole)
            start = distances.argmin()
            cut = nearest[start]
            polygons[parent] = np.concatenate([outline[: cut + 1], hole[start:], hole[: start + 1], outline[cut:]])
    for polygon in polygons.values():
        yield np.resize(polygon, (max(len(polygon), 3), 2))  # a single pixel has one point


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), "utf-8")


def write_mask_files(root: Path, masks: Masks) -> None:
    (root / "masks").mkdir()
    for name, mask in masks.items():
        cv2.imwrite(str((root / "masks" / name).with_suffix(".png")), mask * np.uint8(255))


def write_coco(root: Path, masks: Masks, use_rle: bool) -> None:
    images, annotations = [], []
    for index, (name, mask) in enumerate(masks.items(), 1):
        images.append({"id": index, "file_name": name, "height": mask.shape[0], "width": mask.shape[1]})
        segmentation: Any
        if use_rle:
            rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
            segmentation = {**rle, "counts": rle["counts"].decode()}
        else:  # COCO's integer coordinates are pixel corners, which a trace at twice the size finds
            polygons = trace_polygons(mask.repeat(2, axis=0).repeat(2, axis=1))
            segmentation = [((polygon + 1) // 2).ravel().tolist() for polygon in polygons]
        if mask.any():
            annotations.append({"id": index, "image_id": index, "category_id": 1, "segmentation": segmentation})
    categories = [{"id": 1, "name": "object"}]
    write_json(root / "annotations.json", {"images": images, "annotations": annotations, "categories": categories})


def write_labelme(root: Path, masks: Masks, use_bitmap: bool) -> None:
    for name, mask in masks.items():
        shapes: list[dict[str, Any]] = []
        if not use_bitmap:
            shapes = [{"shape_type": "polygon", "points": polygon.tolist()} for polygon in trace_polygons(mask)]
        elif mask.any():
            left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
            png = cv2.imencode(".png", mask[top : top + height, left : left + width].astype(np.uint8))[1]
            points = [[left, top], [left + width - 1, top + height - 1]]
            shapes = [{"shape_type": "mask", "points": points, "mask": base64.b64encode(png.tobytes()).decode()}]
        content = {"shapes": [{"label": "object", **shape} for shape in shapes], "imagePath": name, "imageData": None}
        size = {"imageHeight": mask.shape[0], "imageWidth": mask.shape[1]}
        write_json((root / "images" / name).with_suffix(".json"), content | size)


def write_yolo(root: Path, masks: Masks) -> None:
    (root / "labels").mkdir()
    for name, mask in masks.items():
        rows = [(polygon / mask.shape[::-1]).ravel() for polygon in trace_polygons(mask)]
        lines = [f"0 {' '.join(f'{value:.6f}' for value in row)}\n" for row in rows]
        (root / "labels" / name).with_suffix(".txt").write_text("".join(lines))


WRITERS: dict[str, Callable[[Path, Masks], None]] = {
    "Mask files": write_mask_files,
    "COCO RLE": partial(write_coco, use_rle=True),
    "COCO polygons": partial(write_coco, use_rle=False),
    "LabelMe masks": partial(write_labelme, use_bitmap=True),
    "LabelMe polygons": partial(write_labelme, use_bitmap=False),
    "YOLO polygons": write_yolo,
}


def measure_agreement(root: Path, masks: Masks) -> list[str]:
    """The identical masks, the mean and minimum IoU, and the differing pixels: all, and those not on an outline."""
    ious, difference_count, off_outline_count = [], 0, 0
    for pair in join_sets(find_sets(root, "train")):
        expected, actual = masks[pair.image.name], read_mask(pair.mask)
        is_outline = cv2.morphologyEx(expected.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
        differs = expected != actual
        ious.append(1 - differs.sum() / max((expected | actual).sum(), 1))
        difference_count += differs.sum()
        off_outline_count += (differs & ~is_outline).sum()
    counts = [f"{difference_count:,}", f"{off_outline_count:,}"]
    return [f"{ious.count(1)} of {len(masks)}", f"{np.mean(ious):.5f}", f"{min(ious):.5f}", *counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--count", type=int, default=200, help="training pairs, evenly spaced (default: 200)")
    args = parser.parse_args()
    pairs = join_sets(find_sets(args.data_root, "train"))
    indices = np.unique(np.linspace(0, len(pairs) - 1, args.count).astype(int))
    selection = {f"{index}{pairs[index].image.suffix}": pairs[index] for index in indices}
    masks = {name: read_mask(pair.mask) for name, pair in selection.items()}
    rows = [["Format", "Identical", "Mean IoU", "Min IoU", "Differing pixels", "Off the outline"]]
    for format_name, write_labels in WRITERS.items():
        with tempfile.TemporaryDirectory() as directory:
            (image_directory := Path(directory, "images")).mkdir()
            for name, pair in selection.items():
                shutil.copyfile(pair.image, image_directory / name)
            write_labels(Path(directory), masks)
            rows.append([format_name, *measure_agreement(Path(directory), masks)])
    print(format_table(rows, label_count=1))


if __name__ == "__main__":
    main()
