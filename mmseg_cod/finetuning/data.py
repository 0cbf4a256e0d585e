"""Checking and splitting the user's data, and writing it as a plain data root at the scale of training.

Training, calibration and scoring then read the same small files, whatever the label format and the image size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.datasets.duplicates import find_duplicates
from mmseg_cod.datasets.layouts import find_splits
from mmseg_cod.datasets.readers import read_mask
from mmseg_cod.datasets.transforms import resize_mask
from mmseg_cod.datasets.validation_split import hash_name, read_thumbnails, select_held_out_indices
from mmseg_cod.engine.data_fingerprint import compute_data_fingerprint
from mmseg_cod.finetuning.small_objects import find_small_objects, sample_empty_windows, sample_object_windows
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.parallel import map_in_threads
from mmseg_cod.io.resizing import resize_image
from mmseg_cod.predict.windows import MIN_OBJECT_SIZE

MIN_TRAINING_COUNT = 4  # images with an object
MIN_VALIDATION_COUNT = 2
_VALIDATION_FRACTION = 0.2
_MAX_VALIDATION_COUNT = 100
_MIN_SMALL_OBJECT_FRACTION = 0.25  # of the images with an object; a search takes dozens of passes per image
_MAX_PIXELS = 1024**2
_LOADING_PIPELINE = ({"type": "LoadPhoto"}, {"type": "LoadMask"})


@dataclass(frozen=True)
class Sample:
    dataset: CODDataset
    index: int
    name: str
    image: Path
    has_object: bool
    small_object_length: int | None  # of its smallest object, if all are small


@dataclass(frozen=True)
class DataSummary:
    counts: dict[str, list[int]]  # for `train` and `val`: the images with an object, and those without
    min_object_size: int | None  # a value for `predict`, if small objects are common in the training images
    notes: list[str]


def _list_samples(dataset: CODDataset) -> list[Sample]:
    """Return the samples in a fixed pseudo-random order in which every prefix has the same fraction of negatives."""

    def inspect_sample(index: int) -> Sample:
        info = dataset.get_data_info(index)
        mask = read_mask(info["seg_map_path"], info["mask_foreground"])
        lengths = find_small_objects(mask)[:, 2:].max(axis=1)
        length = int(lengths.min()) if lengths.size else None
        return Sample(dataset, index, info["sample_name"], Path(info["img_path"]), bool(mask.any()), length)

    samples = sorted(map_in_threads(inspect_sample, range(len(dataset)), "Reading masks"), key=_get_sort_key)
    positives, negatives = ([s for s in samples if s.has_object == has_object] for has_object in (True, False))
    # Two positives come first, so that even the smallest validation split has a Dice score with a variance.
    positions = {s: max(rank - 1, 0) / len(positives) for rank, s in enumerate(positives)}
    positions |= {s: rank / len(negatives) for rank, s in enumerate(negatives)}
    return sorted(positions, key=positions.__getitem__)


def _get_sort_key(sample: Sample) -> bytes:
    return hash_name(sample.name)


def _count_positives(samples: Sequence[Sample]) -> int:
    return sum(sample.has_object for sample in samples)


def _hold_out_samples(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    minimum = MIN_VALIDATION_COUNT + (_count_positives(samples) < len(samples))
    count = min(max(round(_VALIDATION_FRACTION * len(samples)), minimum), _MAX_VALIDATION_COUNT)
    held_out = set(select_held_out_indices([sample.image for sample in samples], count))
    return [s for i, s in enumerate(samples) if i not in held_out], [s for i, s in enumerate(samples) if i in held_out]


def _drop_validation_duplicates(train: list[Sample], val: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Return the training samples without the near-duplicates of ``val``, and a note for the user."""
    matches = find_duplicates(read_thumbnails([s.image for s in train]), read_thumbnails([s.image for s in val]))
    if not (indices := {index for index, _ in matches}):
        return train, []
    first, second = next(iter(matches))
    note = f"{len(indices)} training images nearly repeat a validation image, as {train[first].image} repeats "
    note += f"{val[second].image}. "
    remaining = [sample for index, sample in enumerate(train) if index not in indices]
    if 2 * _count_positives(remaining) < _count_positives(train):  # such as a fixed camera
        return train, [note + "They are too many to exclude, so the scores hold for these scenes only."]
    return remaining, [note + "They are excluded from training."]


class SourceData:
    """The verified training and validation sets under ``root``. ``options`` are arguments of ``CODDataset``."""

    def __init__(self, root: Path, options: dict[str, Any]) -> None:
        self.root = root
        self.train = CODDataset(str(root), "train", _LOADING_PIPELINE, **options)
        has_validation_set = any(split.role == "val" for split in find_splits(root))
        self.val = CODDataset(str(root), "val", _LOADING_PIPELINE, **options) if has_validation_set else None

    def compute_fingerprint(self) -> list[str | None]:
        return [compute_data_fingerprint(dataset) for dataset in (self.train, self.val)]

    def _split_samples(self) -> tuple[list[Sample], list[Sample], list[str]]:
        train, notes = _list_samples(self.train), list[str]()
        if self.val is not None:
            val = _list_samples(self.val)
            train, notes = _drop_validation_duplicates(train, val)
        elif _count_positives(train) >= MIN_TRAINING_COUNT + MIN_VALIDATION_COUNT:
            train, val = _hold_out_samples(train)
        else:
            val = []
        if _count_positives(train) < MIN_TRAINING_COUNT or not _count_positives(val):
            raise CODError(
                f"{self.root} leaves {_count_positives(train)} images with an object for training and "
                f"{_count_positives(val)} for validation. Label at least {MIN_TRAINING_COUNT + MIN_VALIDATION_COUNT} "
                "images of different scenes; a val/ directory must contain an object too."
            )
        return train, val, notes

    def write_data_root(self, directory: Path) -> DataSummary:
        """Write ``train`` and ``val`` under ``directory``. File names keep the order of ``_list_samples``."""
        train, val, notes = self._split_samples()
        lengths = [sample.small_object_length for sample in train if sample.small_object_length]
        is_common = len(lengths) > _MIN_SMALL_OBJECT_FRACTION * _count_positives(train)
        min_object_size = max(round(np.quantile(lengths, 0.1)), MIN_OBJECT_SIZE) if is_common else None
        if lengths:
            notes.append(f"{len(lengths)} training images have only small objects, and are cut into windows.")
        counts = {}
        for split, samples in (("train", train), ("val", val)):
            _write_split(samples, directory / split, min_object_size)
            counts[split] = [_count_positives(samples), len(samples) - _count_positives(samples)]
        return DataSummary(counts, min_object_size, notes)


def _write_pair(directory: Path, name: str, image: np.ndarray, mask: np.ndarray) -> None:
    scale = min(math.sqrt(_MAX_PIXELS / mask.size), 1)
    size = (max(round(scale * mask.shape[0]), 1), max(round(scale * mask.shape[1]), 1))
    image = resize_image(np.ascontiguousarray(image), size)
    Image.fromarray(image).save(directory / f"images/{name}.jpg", quality=97, subsampling=0)
    coverage = resize_mask(mask, size, soft=True)
    mask = coverage > coverage.max() / 2  # a threshold of 0.5 would erase a thin object, such as a crack
    Image.fromarray(mask * np.uint8(255)).save(directory / f"masks/{name}.png", compress_level=1)


def _write_split(samples: list[Sample], directory: Path, min_object_size: int | None) -> None:
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True, exist_ok=True)

    def write_sample(rank: int) -> None:
        sample, rng = samples[rank], np.random.default_rng(rank)
        results = sample.dataset[sample.index]
        image, mask = results["img"][:, :, ::-1], results["gt_seg_map"]
        windows = [np.s_[:, :]]
        if sample.small_object_length and len(boxes := find_small_objects(mask)):
            windows = sample_object_windows(boxes, mask.shape, 2 if directory.name == "train" else 1, rng)
            windows += sample_empty_windows(mask, sample.small_object_length, rng)
        elif min_object_size and not sample.has_object:
            windows += sample_empty_windows(mask, min_object_size, rng)
        for index, window in enumerate(windows):
            _write_pair(directory, f"{rank:07}_{index}", image[window], mask[window])

    list(map_in_threads(write_sample, range(len(samples)), "Preparing images"))


def build_dataset_config(directory: Path, split: Literal["train", "val"]) -> dict[str, Any]:
    """The arguments of a ``CODDataset`` on the result of ``write_data_root``."""
    return {"data_root": str(directory), "split": split, "mask_foreground": 255, "verify": False}
