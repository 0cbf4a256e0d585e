"""Discovering image and mask pairs in the directory layouts of the public datasets."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets.categories import Categories, list_outline_errors, reject_unknown_categories, select_categories
from mmseg_cod.datasets.directory_names import (
    NEGATIVES,
    ROLES,
    find_image_directory,
    find_mask_directory,
    is_image_directory,
    is_negatives_directory,
    parse_role,
)
from mmseg_cod.datasets.file_index import ANY_SUFFIXES, Suffixes, index_images, index_masks, replay_errors
from mmseg_cod.datasets.known_sets import (
    TRAIN_COUNTS,
    get_benchmark_sort_key,
    identify_benchmark_by_directory,
    identify_benchmark_by_files,
    is_outside_protocol,
)
from mmseg_cod.datasets.label_sources import (
    LabelSource,
    contains_images_directly,
    find_declared_sources,
    find_label_sources,
    read_labels,
)
from mmseg_cod.datasets.labels import Label, MaskSource
from mmseg_cod.datasets.scan_cache import cache_scan, share_scans
from mmseg_cod.io.directories import (
    ErrorHandler,
    InaccessiblePathError,
    are_copies,
    ignore_error,
    list_subdirectories,
)
from mmseg_cod.io.errors import CODError, raise_errors

LAYOUT_HINT = (
    "TrainDataset/{Imgs,GT} with TestDataset/<set>/{Imgs,GT}, or images/ and masks/, or {img_dir,ann_dir}/{train,val}, "
    "or images with COCO, LabelMe or YOLO labels"
)
_INCOMPLETE_SET_HINT = "Add it, or move the set out of the data root."


class Pair(NamedTuple):
    name: str  # the image's path below the image directory, with "/" and without its suffix
    image: Path
    mask: MaskSource


class Split(NamedTuple):
    """A training, validation or test set on disk, before its files are matched."""

    role: str  # "train", "val" or "test"; from scan_splits also "redundant" and "unlabeled"
    name: str
    directory: Path  # contains the image directory and the mask directory
    part: str | None = None  # the subdirectory of the image directory, as in CAMO's Images/Train
    labels: LabelSource | None = None  # in place of a mask directory


def require_data_root(root: str | Path) -> Path:
    if not (root := Path(root)).is_dir():
        raise CODError(
            f"{root} {'is not a directory' if root.exists() else 'does not exist'}. Put the datasets there, or name "
            "their directory with --data-root (data_root in a config). docs/data.md gives their sources and layout."
        )
    return root


@share_scans()
def find_sets(
    root: str | Path, role: str, suffixes: Suffixes = ANY_SUFFIXES, categories: Categories = None
) -> dict[str, list[Pair]]:
    """The pairs of every set of ``role`` under ``root``, with known benchmarks first, under their canonical names."""
    splits = find_splits_for_testing(root) if role == "test" else find_splits(root)
    sets = {split.name: list_split_pairs(split, suffixes, categories) for split in splits if split.role == role}
    if role == "train" and not sets:
        raise CODError(f"{root} contains no training set. Expected {LAYOUT_HINT}.")
    reject_unknown_categories(categories, iterate_masks(splits, suffixes), root)
    masks = (pair.mask for pairs in sets.values() for pair in pairs)
    if role == "train" and all(isinstance(mask, Label) and not mask.has_object for mask in masks):
        raise CODError(f"No training label under {root} has an object. Annotate the images, or correct categories.")
    return sets


def iterate_masks(splits: Sequence[Split], suffixes: Suffixes) -> Iterator[MaskSource]:
    return (pair.mask for split in splits for pair in _match_files(split, suffixes)[0])


def join_sets(sets: dict[str, list[Pair]]) -> list[Pair]:
    """Concatenate ``sets``, without copies of an earlier set's images. With several, names start with the set's."""
    joined = []
    earlier_images: dict[str, list[Path]] = defaultdict(list)
    for name, pairs in sets.items():
        new_pairs = [pair for pair in pairs if not are_copies([pair.image], earlier_images[pair.image.name])]
        joined += [pair._replace(name=f"{name}/{pair.name}") if len(sets) > 1 else pair for pair in new_pairs]
        for pair in new_pairs:
            earlier_images[pair.image.name].append(pair.image)
    return joined


def scan_splits(root: Path, on_error: ErrorHandler | None = None) -> list[Split]:
    """Every set under ``root``. A training set that ``TrainDataset`` replaces has the role ``"redundant"``.

    ``TrainDataset`` replaces the training parts of the benchmarks' original downloads if it shares file names
    with them, and copies of its own images.
    """
    splits, errors = _scan_splits(root)
    replay_errors(errors, on_error)
    return splits


@cache_scan
def _scan_splits(root: Path) -> tuple[list[Split], list[InaccessiblePathError]]:
    errors: list[InaccessiblePathError] = []
    root_role = "test" if "TestDataset" in Path(os.path.abspath(root)).parts[-2:] else None
    splits = list(_walk_splits(root, root_role, None, 0, errors.append))
    training = [split for split in splits if split.role == "train"]
    merged_splits = [split for split in training if "TrainDataset" in split.directory.relative_to(root).parts]

    def is_redundant(split: Split) -> bool:
        if not merged_splits or split in merged_splits or split not in training:
            return False
        images, merged_images = _list_paired_images([split]), _list_paired_images(merged_splits)
        shares_stems = not {path.stem for path in images}.isdisjoint(path.stem for path in merged_images)
        is_benchmark = split.name in TRAIN_COUNTS or bool(identify_benchmark_by_files(path.name for path in images))
        return (is_benchmark and shares_stems) or are_copies(images, merged_images)

    return [split._replace(role="redundant") if is_redundant(split) else split for split in splits], errors


def find_splits(root: str | Path, on_error: ErrorHandler | None = None) -> list[Split]:
    """The training, validation and test sets under ``root``, in that order."""
    splits = [split for split in scan_splits(require_data_root(root), on_error) if split.role in ROLES]
    seen: dict[tuple[str, str], Split] = {}
    for split in splits:
        first = seen.setdefault((split.role, split.name), split)
        if first != split:
            raise CODError(
                f"{first.directory} and {split.directory} both contain the {split.role} set {split.name}. "
                f"Move one out of {root}."
            )
    return sorted(splits, key=lambda split: (list(ROLES).index(split.role), get_benchmark_sort_key(split.name)))


def find_splits_for_testing(root: str | Path) -> list[Split]:
    """``find_splits``, but an inaccessible path is an error only if it could contain a test set."""

    def raise_for_test_set(error: InaccessiblePathError) -> None:
        names = (Path(root).resolve().name, *error.path.relative_to(root).parts)
        roles = {parse_role(name) for name in names}
        if (
            len(names) == 1
            or "test" in roles
            or ("train" not in roles and any(map(identify_benchmark_by_directory, names)))
        ):
            raise error

    return find_splits(root, raise_for_test_set)


def match_files(
    split: Split, suffixes: Suffixes = ANY_SUFFIXES, categories: Categories = None
) -> tuple[list[Pair], list[str]]:
    """The complete pairs of a split, and a message for each file that is unpaired, duplicated or inaccessible."""
    return apply_categories(*_match_files(split, suffixes), categories)


def apply_categories(pairs: list[Pair], errors: list[str], categories: Categories) -> tuple[list[Pair], list[str]]:
    """Select the object's categories in one set's labels, and add the errors for objects without an outline."""
    pairs = [Pair(name, image, select_categories(mask, categories)) for name, image, mask in pairs]
    return pairs, errors + list_outline_errors(pair.mask for pair in pairs)


def match_labels(source: LabelSource, suffix: str | None, require_images: bool = True) -> tuple[list[Pair], list[str]]:
    labels, errors = read_labels(source, suffix, require_images)
    if not labels and not errors:
        errors = [f"{source.location} labels no images{f' that end in {suffix}' if suffix else ''}. Add them."]
    return [Pair(name, labels[name].image, labels[name]) for name in sorted(labels)], errors


@cache_scan
def _match_files(split: Split, suffixes: Suffixes) -> tuple[list[Pair], list[str]]:
    image_directory, mask_directory = find_split_directories(split)
    if split.labels:
        pairs, errors = match_labels(split.labels, suffixes.image)
    elif image_directory is None:
        return [], [f"{split.directory} has no image directory (Imgs or images). {_INCOMPLETE_SET_HINT}"]
    elif mask_directory is None:
        return [], [
            f"{split.directory} has no mask directory (GT or masks), and no COCO, LabelMe or YOLO labels for "
            f"{image_directory}. {_INCOMPLETE_SET_HINT}"
        ]
    else:
        is_mask_directory_shared = split.part is not None and mask_directory.parent == split.directory
        pairs, errors = match_directories(image_directory, mask_directory, suffixes, is_mask_directory_shared)
    return _add_negatives(split, suffixes, pairs, errors)


def _add_negatives(
    split: Split, suffixes: Suffixes, pairs: list[Pair], errors: list[str]
) -> tuple[list[Pair], list[str]]:
    negatives, negative_errors = match_negatives(split, suffixes.image)
    images = {pair.name: pair.image for pair in pairs}
    paired_images = set(images.values())  # a label source without an image directory includes negatives/
    negatives = [pair for pair in negatives if pair.image not in paired_images]
    name_errors = [
        f"{images[pair.name]} and {pair.image} would both be named {pair.name}. Rename one."
        for pair in negatives
        if pair.name in images
    ]
    return pairs + negatives, errors + name_errors + negative_errors


def match_negatives(split: Split, suffix: str | None) -> tuple[list[Pair], list[str]]:
    """Pair the split's images in ``negatives/`` with empty labels, and return the errors too.

    A subdirectory can name a split. Where splits share the directory, the other images are training images.
    """
    pairs = []
    errors: list[CODError | str] = []
    for directory in filter(_contains_unpaired_negatives, list_subdirectories(split.directory, ignore_error)):
        images, duplicate_errors = index_images(directory, suffix, errors.append)
        errors += duplicate_errors
        for name, image in images.items():
            role = parse_role(name.partition("/")[0]) if "/" in name else None
            if split.role == (role or ("train" if split.part else split.role)):
                pairs.append(Pair(f"{NEGATIVES}/{name}", image, Label(image, image)))
    return pairs, list(map(str, errors))


def _contains_unpaired_negatives(directory: Path) -> bool:
    """A ``negatives/`` that has its own mask directory is a set like any other."""
    return is_negatives_directory(directory) and not find_mask_directory(directory)


def match_directories(
    image_directory: Path,
    mask_directory: Path,
    suffixes: Suffixes,
    is_mask_directory_shared: bool,
    names: Sequence[str] | None = None,
) -> tuple[list[Pair], list[str]]:
    """``match_files`` for two directories. ``names`` selects and orders the images."""
    listing_errors: list[CODError] = []
    images, image_errors = index_images(image_directory, suffixes.image, listing_errors.append)
    masks, mask_errors = index_masks(mask_directory, suffixes.mask, listing_errors.append)
    errors = [*map(str, listing_errors), *image_errors, *mask_errors]
    pairs = []
    for name in [name for name in images if not is_outside_protocol(name)] if names is None else names:
        if name not in images:
            errors.append(f"ann_file lists {name}, which is not in {image_directory}. List names without suffixes.")
        elif name not in masks:
            errors.append(f"{images[name]} has no mask in {mask_directory}. Add the mask, or remove the image.")
        elif images[name] == masks[name]:
            errors.append(f"{images[name]} is both image and mask. Set img_suffix and seg_map_suffix to differ.")
        else:
            pairs.append(Pair(name, images[name], masks[name]))
    if not is_mask_directory_shared:
        errors += [
            f"{mask} has no image in {image_directory}. Add the image, or remove the mask."
            for name, mask in masks.items()
            if name not in images and not is_outside_protocol(name)
        ]
    if not pairs and not errors:
        errors.append(
            f"{image_directory} contains no images that end in {suffixes.image}. Correct img_suffix."
            if suffixes.image
            else f"{image_directory} contains no images. Add them, or remove the directory."
        )
    return pairs, errors


def find_split_directories(split: Split) -> tuple[Path | None, Path | None]:
    """The image directory and the mask directory of a split. CAMO's two splits share one mask directory.

    For a split with label files, the second path is their directory, or the COCO file.
    """
    if split.labels:
        return split.labels.image_directory, split.labels.location
    image_directory, mask_directory = find_image_directory(split.directory), find_mask_directory(split.directory)
    if split.part and image_directory:
        image_directory /= split.part
        if mask_directory and (mask_directory / split.part).is_dir():
            mask_directory /= split.part
    return image_directory, mask_directory


def list_split_pairs(split: Split, suffixes: Suffixes = ANY_SUFFIXES, categories: Categories = None) -> list[Pair]:
    pairs, errors = match_files(split, suffixes, categories)
    raise_errors(errors)
    return pairs


def _list_paired_images(splits: Sequence[Split]) -> list[Path]:
    return [pair.image for split in splits for pair in _match_files(split, ANY_SUFFIXES)[0]]


def _walk_splits(
    directory: Path, role: str | None, benchmark: str | None, depth: int, on_error: ErrorHandler | None
) -> list[Split]:
    """The sets in and below ``directory``. Label files are read only where there is no mask directory."""
    splits = list(_walk_directory_names(directory, role, benchmark, depth, on_error))
    complete_splits = [split for split in splits if all(find_split_directories(split))]
    sources = [] if find_mask_directory(directory) else _find_sources(directory, role, splits, complete_splits)
    if not sources:
        return splits
    labeled_splits = [_build_labeled_split(source, directory, role, depth, len(sources)) for source in sources]
    for split in splits:
        images = find_split_directories(split)[0] or split.directory
        if not any(_are_nested(source.image_directory, images) for source in sources):
            is_unlabeled = split.role == "test" and split not in complete_splits  # a challenge's test images
            labeled_splits.append(split._replace(role="unlabeled") if is_unlabeled else split)
    return labeled_splits


def _find_sources(
    directory: Path, role: str | None, splits: list[Split], complete_splits: list[Split]
) -> list[LabelSource]:
    """The label sets of ``directory``, unless its subdirectories hold the sets already."""
    mask_splits = [split for split in complete_splits if not split.labels]
    if (len(mask_splits) < len(splits) or not splits) and (sources := find_declared_sources(directory)):
        return sources
    roles = {split.role for split in complete_splits}
    if find_image_directory(directory):
        return [] if "train" in roles else find_label_sources(directory)
    is_one_set = roles == {role} and not mask_splits and contains_images_directly(directory)
    return find_label_sources(directory) if not roles or is_one_set else []


def _are_nested(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _build_labeled_split(source: LabelSource, directory: Path, role: str | None, depth: int, set_count: int) -> Split:
    directory_name = Path(os.path.abspath(directory)).name
    name = identify_benchmark_by_directory(directory_name) or directory_name
    part = source.subset if source.role and (set_count > 1 or not role) else None
    if part:
        role = source.role
        name = part if not depth else name if role == "test" and name != directory_name else f"{name}-{part}"
    if source.image_directory != directory and is_image_directory(source.image_directory):
        parent = source.image_directory.parent
        directory, part = parent, part if parent == directory else None  # the negatives of train/images are its own
    return Split(role or ("test" if depth else "train"), name, directory, part, source)


def _walk_directory_names(
    directory: Path, role: str | None, benchmark: str | None, depth: int, on_error: ErrorHandler | None
) -> Iterator[Split]:
    """Recurse into directories named after a role or a benchmark. ``role`` is inherited from the ancestors."""
    directory_name = Path(os.path.abspath(directory)).name
    benchmark = identify_benchmark_by_directory(directory_name) or benchmark
    children = list_subdirectories(directory, on_error)
    image_directory, mask_directory = find_image_directory(directory), find_mask_directory(directory)
    parts = (
        [part for part in list_subdirectories(image_directory, on_error) if parse_role(part.name)]
        if image_directory and not role
        else []
    )
    labeled_parts = [part for part in parts if mask_directory and (mask_directory / part.name).is_dir()]
    for part in parts:
        part_role = parse_role(part.name) or ""
        if part_role == "test" and labeled_parts and part not in labeled_parts:  # a challenge's test images
            part_role = "unlabeled"
        name = part.name if part.name.lower().startswith("val") else benchmark or _identify_benchmark_in_directory(part)
        yield Split(part_role, name or part.name, directory, part.name)
    if not parts and ((image_directory and mask_directory) or (depth and (image_directory or mask_directory))):
        name = benchmark or (
            _identify_benchmark_in_directory(image_directory)
            if image_directory and role == "test" and parse_role(directory_name)
            else None
        )
        name = directory_name if directory_name.lower().startswith("val") else name
        yield Split(role or ("test" if depth else "train"), name or directory_name, directory)
        if depth:
            return
    for child in children if depth < 3 else []:
        is_benchmark = identify_benchmark_by_directory(child.name) or child.name.upper() == "DUTS"
        is_set_content = child in (image_directory, mask_directory) or _contains_unpaired_negatives(child)
        if not is_set_content and (parse_role(child.name) or is_benchmark or role):
            inherited = benchmark if parse_role(child.name) else None
            child_role = role if role == "test" else parse_role(child.name) or role
            yield from _walk_splits(child, child_role, inherited, depth + 1, on_error)


def _identify_benchmark_in_directory(directory: Path) -> str | None:
    return identify_benchmark_by_files(index_images(directory, None, ignore_error)[0])
