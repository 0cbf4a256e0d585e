"""Applying ``--val-fraction`` and ``--exclude-test-duplicates`` to the datasets of a config."""

import copy
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS

from mmseg_cod.datasets.duplicates import THUMBNAIL_SIDE, create_thumbnail, find_duplicates
from mmseg_cod.datasets.exclusions import parse_exclude
from mmseg_cod.datasets.layouts import Pair
from mmseg_cod.datasets.readers import read_image, read_image_for_mask
from mmseg_cod.datasets.validation_split import select_held_out_names
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.parallel import map_in_threads

DatasetConfig = dict[str, Any]
Sample = dict[str, Any]


def _list_datasets(node: dict[str, Any] | None) -> list[DatasetConfig]:
    """Return the datasets of a data loader's config, without wrappers such as ``RepeatDataset``."""
    if not node:
        return []
    children = node.get("datasets") or ([node["dataset"]] if "dataset" in node else [])
    return [dataset for child in children for dataset in _list_datasets(child)] if children else [node]


def _is_cod_dataset(dataset: DatasetConfig) -> bool:
    return dataset.get("type") == "CODDataset"


def _list_samples(dataset_cfg: DatasetConfig) -> list[Sample]:
    """Return every sample of a dataset, before ``indices`` and ``val_fraction`` select some."""
    overrides = {"verify": False, "val_fraction": 0} if _is_cod_dataset(dataset_cfg) else {}
    with DefaultScope.overwrite_default_scope("mmseg"):
        dataset = DATASETS.build({**dataset_cfg, "pipeline": [], "indices": None, **overrides})
    return [dataset.get_data_info(index) for index in range(len(dataset))]


def _map_indices_to_images(dataset: DatasetConfig) -> dict[int, Path]:
    """Return the image of each sample that the dataset's ``indices`` select."""
    samples, indices = _list_samples(dataset), dataset.get("indices")
    if indices is None or isinstance(indices, int):
        indices = range(len(samples))[slice(indices, None) if indices and indices < 0 else slice(indices)]
    return {index: Path(os.path.abspath(samples[index]["img_path"])) for index in indices}


def _divide_by_indices(datasets: list[DatasetConfig], fraction: float) -> list[DatasetConfig]:
    """Divide ``datasets`` as one set, since they can share images. Return the configs of the held-out samples."""
    images_by_dataset = list(map(_map_indices_to_images, datasets))
    paths = {path for images in images_by_dataset for path in images.values()}
    root = os.path.commonpath([path.parent for path in paths])
    pairs = [Pair(path.relative_to(root).as_posix(), path, path) for path in paths]
    held_out = {Path(root, name) for name in select_held_out_names(pairs, fraction, True)}
    val_datasets, unassigned = [], set(held_out)
    for dataset, images in zip(datasets, images_by_dataset, strict=True):
        dataset["indices"] = [index for index, path in images.items() if path not in held_out]
        overrides = {"indices": [index for index, path in images.items() if path in unassigned], "test_mode": True}
        unassigned -= set(images.values())
        if _is_cod_dataset(dataset):
            dataset["val_fraction"], overrides["dataset_name"] = 0, "val"
        if overrides["indices"]:
            val_datasets.append({**dataset, **overrides})
    return val_datasets


def _divide_datasets(datasets: list[DatasetConfig], split_options: dict[str, Any]) -> list[DatasetConfig]:
    """Remove the held-out images from ``datasets``, and return the configs of datasets of those images."""
    if len(datasets) > 1 or not _is_cod_dataset(datasets[0]) or datasets[0].get("data_prefix"):
        return _divide_by_indices(datasets, split_options["val_fraction"])
    datasets[0].update(split_options)
    return [{**datasets[0], "split": "val", "indices": None}]


def hold_out_validation_set(cfg: Config, fraction: float) -> None:
    """Validate on ``fraction`` of the training images instead of the config's validation set, and keep the best."""
    if not (loader := cfg.get("val_dataloader") or cfg.get("test_dataloader")):
        raise CODError("--val-fraction takes its pipeline from val_dataloader or test_dataloader. Define one of them.")
    pipeline = _list_datasets(loader)[0].get("pipeline", [])
    split_options = {"val_fraction": fraction, "group_duplicates": True}
    datasets = [
        copy.deepcopy({**dataset, "pipeline": pipeline})
        for dataset in _divide_datasets(_list_datasets(cfg.train_dataloader), split_options)
    ]
    cfg.val_dataloader = {
        **loader,
        "dataset": datasets[0] if len(datasets) == 1 else {"type": "ConcatDataset", "datasets": datasets},
    }
    cfg.val_evaluator = cfg.get("val_evaluator") or {"type": "CODMetric"}
    cfg.val_cfg = cfg.get("val_cfg") or {"type": "FoldedValLoop"}
    for dataset in _list_datasets(cfg.get("test_dataloader")):
        if dataset.get("val_fraction"):  # it scores the held-out images if there is no test set
            dataset.update(split_options)
    if checkpoint_hook := cfg.get("default_hooks", {}).get("checkpoint"):
        checkpoint_hook["save_best"] = checkpoint_hook.get("save_best") or "auto"


def _read_thumbnail(sample: Sample) -> Any:
    """Return the thumbnail that `mmseg-cod check` compares."""
    image_path, mask_path, size = sample["img_path"], sample.get("seg_map_path"), (2 * THUMBNAIL_SIDE,) * 2
    return create_thumbnail(
        read_image_for_mask(image_path, mask_path, size) if mask_path else read_image(image_path, size)
    )


def exclude_test_duplicates(cfg: Config) -> None:
    """Add each training image that repeats an image or a scene of a test set to the datasets' ``exclude``."""
    train_datasets, test_datasets = _list_datasets(cfg.train_dataloader), _list_datasets(cfg.get("test_dataloader"))
    if not test_datasets or not all(map(_is_cod_dataset, train_datasets)):
        raise CODError("--exclude-test-duplicates needs a test_dataloader, and type='CODDataset' for the training set.")
    test_samples = [sample for dataset in test_datasets for sample in _list_samples(dataset)]
    test_thumbnails = list(map_in_threads(_read_thumbnail, test_samples, "Reading test images"))
    for dataset in train_datasets:
        samples = _list_samples(dataset)
        thumbnails = list(map_in_threads(_read_thumbnail, samples, "Reading training images"))
        paths = sorted(
            {os.path.abspath(samples[i]["img_path"]) for i, _ in find_duplicates(thumbnails, test_thumbnails)}
        )
        print_log(f"{len(paths)} of {len(samples)} training images repeat a test image or its scene.", "current")
        held_out_datasets = [  # each divides the remaining training images on its own
            other
            for other in _list_datasets(cfg.get("val_dataloader"))
            if other.get("val_fraction") and other.get("data_root") == dataset.get("data_root")
        ]
        for target in (dataset, *held_out_datasets):
            target["exclude"] = [*parse_exclude(target.get("exclude")), *paths]
