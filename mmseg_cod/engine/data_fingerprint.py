"""Identifying training data by content, so that a run resumes only on the data that it started with."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from mmseg_cod.datasets.labels import Label
from mmseg_cod.datasets.mask_values import parse_foreground


def _hash_file(path: str) -> bytes:
    """Hash the content of a local file, or else the file name: other storage backends are not read."""
    file = Path(path)
    return hashlib.sha256(file.read_bytes() if file.is_file() else file.name.encode()).digest()


def compute_data_fingerprint(dataset: Any) -> str | None:
    """Return the SHA-256 of the images, masks and mask rules in order, or None if ``dataset`` lists no files."""
    if not hasattr(dataset, "get_data_info"):
        return None
    hash_file = cache(_hash_file)  # dataset wrappers repeat samples
    digest = hashlib.sha256()
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        for key in ("img_path", "seg_map_path"):
            source = info.get(key)
            digest.update(source.compute_digest() if isinstance(source, Label) else hash_file(str(source)))
        digest.update(repr(parse_foreground(info.get("mask_foreground"))).encode())
    return digest.hexdigest()


def index_images_by_hash(dataset: Any) -> dict[str, dict[str, Any]]:
    """Map a short hash of each image's content to its sample, or return nothing if ``dataset`` lists no files."""
    samples = map(dataset.get_data_info, range(len(dataset))) if hasattr(dataset, "get_data_info") else ()
    return {_hash_file(str(sample.get("img_path")))[:8].hex(): sample for sample in samples}
