"""``coco.json`` and ``megadetector.json``."""

import json
from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from mmseg_cod import __version__
from mmseg_cod.predict.jobs import Job
from mmseg_cod.predict.objects import DetectedObject
from mmseg_cod.predict.records import FileRecord, FrameRecord, ObjectRecord

_CATEGORY_NAME = "animal"


def encode_rle(item: DetectedObject, height: int, width: int) -> str:
    """Return the compressed COCO counts of ``item`` in an image of the given size, without a full-size array."""
    from pycocotools.mask import frPyObjects

    columns, rows = np.nonzero(np.diff(item.mask.T, prepend=False, append=False))
    offsets, counts = np.unique((columns + item.box.x) * height + rows + item.box.y, return_counts=True)
    offsets = offsets[(counts == 1) & (offsets < height * width)]  # a run that continues in the next column
    run_lengths = np.diff(offsets, prepend=0, append=height * width).tolist()
    return frPyObjects({"counts": run_lengths, "size": [height, width]}, height, width)["counts"].decode()


def _encode_document(fields: dict[str, Any], **arrays: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """Yield a JSON object in chunks, with one line for each element of ``arrays``."""
    yield json.dumps(fields).removesuffix("}").encode()
    for key, elements in arrays.items():
        yield f',\n"{key}": ['.encode()
        for index, element in enumerate(elements):
            yield f"{',' if index else ''}\n{json.dumps(element)}".encode()
        yield b"\n]"
    yield b"}\n"


def encode_coco(results: Iterable[tuple[Job, FileRecord]]) -> Iterator[bytes]:
    frames = [(job, frame) for job, record in results for frame in record.frames]
    images = (
        {
            "id": image_id,
            "file_name": job.get_image_path(Path(), "coco", frame.frame_index).as_posix()
            if job.has_frames
            else job.file,
            "width": frame.width,
            "height": frame.height,
        }
        for image_id, (job, frame) in enumerate(frames, 1)
    )
    objects = ((image_id, frame, item) for image_id, (_, frame) in enumerate(frames, 1) for item in frame.objects)
    annotations = (
        {
            "id": annotation_id,
            "image_id": image_id,
            "category_id": 1,
            "bbox": item.box,
            "area": item.area,
            "iscrowd": 0,
            "score": item.confidence,
            "segmentation": {"size": [frame.height, frame.width], "counts": item.rle},
        }
        for annotation_id, (image_id, frame, item) in enumerate(objects, 1)
    )
    fields = {
        "info": {"description": f"Model-labelled by mmseg-cod {__version__}"},
        "licenses": [],
        "categories": [{"id": 1, "name": _CATEGORY_NAME, "supercategory": ""}],
    }
    return _encode_document(fields, images=images, annotations=annotations)


def _build_detection(frame: FrameRecord, item: ObjectRecord) -> dict[str, Any]:
    sides = (frame.width, frame.height) * 2
    bbox = [round(value / side, 6) for value, side in zip(item.box, sides, strict=True)]
    detection = {"category": "1", "conf": item.confidence, "bbox": bbox}
    return detection if frame.frame_index is None else detection | {"frame_number": frame.frame_index}


def _build_megadetector_image(job: Job, record: FileRecord) -> dict[str, Any]:
    image: dict[str, Any] = {"file": record.file}
    if record.error is not None:
        if job.is_video:  # MegaDetector's validator requires both keys, and accepts a negative rate for a failure
            image |= {"frame_rate": -1.0, "frames_processed": []}
        return image | {"failure": record.error, "detections": None}
    if record.frame_rate is not None:
        image["frame_rate"] = record.frame_rate
    if frame_indices := [frame.frame_index for frame in record.frames if frame.frame_index is not None]:
        image["frames_processed"] = frame_indices
    return image | {"detections": [_build_detection(frame, item) for frame in record.frames for item in frame.objects]}


def encode_megadetector(
    results: Iterable[tuple[Job, FileRecord]], model_name: str, threshold: float
) -> Iterator[bytes]:
    """Yield MegaDetector's batch output format, version 1.6."""
    info = {
        "format_version": "1.6",
        "detector": f"mmseg-cod {__version__} ({model_name})",
        "detector_metadata": {"typical_detection_threshold": threshold},
    }
    fields = {"info": info, "detection_categories": {"1": _CATEGORY_NAME}}
    return _encode_document(fields, images=starmap(_build_megadetector_image, results))
