"""Finding the test sets that ``score --gt`` names, with their masks or labels."""

import os
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets import layouts
from mmseg_cod.datasets.categories import (
    Categories,
    list_outline_errors,
    parse_categories,
    reject_unknown_categories,
    select_categories,
)
from mmseg_cod.datasets.directory_names import (
    find_image_directory,
    find_mask_directory,
    is_image_directory,
    is_label_directory,
    is_mask_directory,
)
from mmseg_cod.datasets.file_index import ANY_SUFFIXES, Suffixes, index_masks
from mmseg_cod.datasets.known_sets import (
    get_benchmark_sort_key,
    identify_benchmark_by_directory,
    identify_benchmark_by_files,
)
from mmseg_cod.datasets.label_sources import LabelSource, contains_images, identify_label_source
from mmseg_cod.datasets.labels import MaskSource
from mmseg_cod.datasets.scan_cache import share_scans
from mmseg_cod.io.directories import ignore_error, list_subdirectories, require_directory
from mmseg_cod.io.errors import CODError, raise_errors


class MaskSet(NamedTuple):
    name: str
    directory: Path  # or a COCO file
    masks: dict[str, MaskSource]
    image_directory: Path | None
    categories: tuple[str, ...] | None = None


@share_scans()
def find_mask_sets(gt: Path, suffixes: Suffixes = ANY_SUFFIXES, categories: Categories = None) -> list[MaskSet]:
    """The test sets in ``gt``: a COCO file, or a directory of masks, of labels, of one set, or of several sets."""
    mask_sets = _find_all_mask_sets(Path(os.path.abspath(gt if gt.is_file() else require_directory(gt))), suffixes)
    reject_unknown_categories(categories, (mask for mask_set in mask_sets for mask in mask_set.masks.values()), gt)
    selected_sets = []
    for mask_set in mask_sets:
        masks = {name: select_categories(mask, categories) for name, mask in mask_set.masks.items()}
        raise_errors(list_outline_errors(masks.values()))
        selected_sets.append(mask_set._replace(masks=masks, categories=parse_categories(categories)))
    return selected_sets


def _find_all_mask_sets(gt: Path, suffixes: Suffixes) -> list[MaskSet]:
    if gt.is_file() and gt.suffix.lower() != ".json":
        raise CODError(f"{gt} is neither a directory nor a COCO file. Pass the directory of masks or labels as --gt.")
    is_label_location = gt.is_file() or (any(map(is_label_directory, (gt, gt.parent))) and not contains_images(gt))
    if is_label_location and (source := identify_label_source(gt)):
        return [_build_label_set(source, suffixes)]
    if is_mask_directory(gt) and not _list_set_directories(gt):
        return [_build_mask_set(gt.parent, gt, suffixes.mask)]
    splits = layouts.find_splits_for_testing(gt)
    sets = {}
    for split in splits:
        image_directory, mask_directory = layouts.find_split_directories(split)
        is_only_set = split.labels and len(splits) == 1 and split.directory == gt and not split.part
        if (split.role == "train" and not is_only_set) or not mask_directory:
            continue
        if split.labels:
            mask_set = _build_label_set(split.labels, suffixes)
        else:
            mask_set = _build_mask_set(split.directory, mask_directory, suffixes.mask)
            if split.part:  # the mask directory may contain the training masks too
                pairs = layouts.list_split_pairs(split, suffixes)
                mask_set = mask_set._replace(masks={pair.name: pair.mask for pair in pairs})
        masks = _index_negatives(split, suffixes) | mask_set.masks
        key = split.directory / (split.part or "")
        name = mask_set.name if is_only_set and is_image_directory(gt) else split.name
        sets[key] = MaskSet(name, mask_set.directory, masks, image_directory)
    training_directories = {split.directory for split in splits if split.role == "train"} - {gt}
    for directory in _list_set_directories(gt):
        if not any(directory in (other, *other.parents) for other in (*sets, *training_directories)):
            sets[directory] = _build_mask_set(directory, find_mask_directory(directory) or directory, suffixes.mask)
    if not sets and (training_directories or any(split.labels for split in splits)):
        raise CODError(
            f"{gt} contains no test set. To score a training set, pass its mask directory, label directory or "
            "COCO file as --gt."
        )

    mask_sets = list(sets.values())
    if not mask_sets and not contains_images(gt) and (source := identify_label_source(gt)):
        return [_build_label_set(source, suffixes)]
    if not mask_sets:
        mask_set = _build_mask_set(gt, find_mask_directory(gt) or gt, suffixes.mask)
        negatives = _index_negatives(layouts.Split("test", mask_set.name, gt), suffixes) if splits else {}
        mask_sets = [mask_set._replace(masks=negatives | mask_set.masks)]
    return sorted(mask_sets, key=lambda mask_set: get_benchmark_sort_key(mask_set.name))


def get_set_name(directory: Path) -> str:
    return identify_benchmark_by_directory(directory.name) or directory.name


def _list_set_directories(directory: Path) -> list[Path]:
    return [
        child
        for child in list_subdirectories(directory, ignore_error)
        if identify_benchmark_by_directory(child.name) or find_mask_directory(child)
    ]


def _index_negatives(split: layouts.Split, suffixes: Suffixes) -> dict[str, MaskSource]:
    pairs, errors = layouts.match_negatives(split, suffixes.image)
    raise_errors(errors)
    return {pair.name: pair.mask for pair in pairs}


def _build_label_set(source: LabelSource, suffixes: Suffixes) -> MaskSet:
    pairs, errors = layouts.match_labels(source, suffixes.image, require_images=False)
    raise_errors(errors)
    directory = source.image_directory
    name = get_set_name(
        directory.parent if is_image_directory(directory) or is_label_directory(directory) else directory
    )
    return MaskSet(name, source.location, {pair.name: pair.mask for pair in pairs}, directory)


def _build_mask_set(set_directory: Path, directory: Path, suffix: str | None) -> MaskSet:
    masks, errors = index_masks(directory, suffix)
    raise_errors(errors)
    if not masks:
        raise CODError(
            f"{directory} contains no {suffix + ' ' if suffix else ''}masks. Pass the mask directory as --gt."
        )
    name = (
        identify_benchmark_by_directory(set_directory.name) or identify_benchmark_by_files(masks) or set_directory.name
    )
    try:
        image_directory = find_image_directory(set_directory)
    except CODError:  # only the report's thumbnails use the images
        image_directory = None
    return MaskSet(name, directory, dict(masks), image_directory)
