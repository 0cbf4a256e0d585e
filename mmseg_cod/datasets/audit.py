"""The checks that `mmseg-cod check` runs on a data root."""

import hashlib
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

from mmseg_cod.datasets import duplicates
from mmseg_cod.datasets.categories import Categories, describe_labels, reject_unknown_categories
from mmseg_cod.datasets.file_index import ANY_SUFFIXES, Suffixes
from mmseg_cod.datasets.inversion import is_inverted
from mmseg_cod.datasets.known_sets import CHAMELEON_WARNING, TEST_COUNTS, TRAIN_COUNTS, identify_benchmark_by_files
from mmseg_cod.datasets.layouts import LAYOUT_HINT, Pair, Split, find_splits, iterate_masks, match_files
from mmseg_cod.datasets.mask_values import Foreground
from mmseg_cod.datasets.readers import format_size
from mmseg_cod.datasets.scan_cache import share_scans
from mmseg_cod.datasets.skipped_files import find_skipped_files
from mmseg_cod.datasets.verify import inspect_pair
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.parallel import map_in_threads


@dataclass
class Audit:
    counts: dict[Split, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    """Problems that stop training or invalidate a score."""
    notes: list[str] = field(default_factory=list)
    """Irregularities that do not prevent training or scoring."""


@share_scans()
def audit_data_root(
    root: Path,
    foreground: Foreground = None,
    workers: int | None = None,
    suffixes: Suffixes = ANY_SUFFIXES,
    categories: Categories = None,
) -> Audit:
    listing_errors: list[CODError] = []
    splits = find_splits(root, listing_errors.append)
    skipped = find_skipped_files(root, suffixes)
    layout_errors = [*map(str, listing_errors), *skipped.errors]
    if not splits:
        raise CODError("\n".join([f"{root} contains no dataset. Expected {LAYOUT_HINT}.", *layout_errors]))
    reject_unknown_categories(categories, iterate_masks(splits, suffixes), root)

    has_object: dict[Path, bool] = {}

    def audit_pair(pair: Pair) -> tuple[list[str], list[str], np.ndarray | None]:
        errors, image, mask, mismatched_size = inspect_pair(pair, foreground, 2 * duplicates.THUMBNAIL_SIDE)
        notes = []
        if mask is not None:
            if image is not None:
                has_object[pair.image] = bool(mask.any())
            if mismatched_size:
                notes.append(
                    f"{pair.mask} is {format_size(mask.shape)} but its image is {format_size(mismatched_size)}. "
                    "The pair is used at the mask's size."
                )
            if not mask.any() and isinstance(pair.mask, Path):
                notes.append(f"{pair.mask} is empty.")
            if isinstance(pair.mask, Path) and is_inverted(mask):
                errors.append(
                    f"{pair.mask} looks inverted: the foreground covers the border. Invert it or, if the object "
                    "is black in every mask, pass --mask-foreground 0 (mask_foreground=0 in a config)."
                )
        return errors, notes, None if image is None else duplicates.create_thumbnail(image)

    audit = Audit(errors=layout_errors)
    thumbnails: dict[str, dict[Path, np.ndarray]] = {"train": {}, "val": {}, "test": {}}
    for split in splits:
        pairs, errors = match_files(split, suffixes, categories)
        if description := describe_labels([pair.mask for pair in pairs]):
            audit.notes.append(f"{split.name}: {description}")
        audit.counts[split] = len(pairs)
        audit.errors += errors
        audit.notes += _list_count_mismatches(split, pairs)
        if (split.role, split.name) == ("test", "CHAMELEON"):
            audit.notes.append(CHAMELEON_WARNING)
        pair_results = map_in_threads(audit_pair, pairs, split.name, workers)
        for pair, (errors, notes, thumbnail) in zip(pairs, pair_results, strict=True):
            audit.errors += errors
            audit.notes += notes
            if thumbnail is not None:
                thumbnails[split.role][pair.image] = thumbnail

    audit.errors += _list_contradictions(has_object)
    for (role, first), (second_role, second) in combinations(thumbnails.items(), 2):
        hint = ", or train with --exclude-test-duplicates" if (role, second_role) == ("train", "test") else ""
        first_paths, second_paths = list(first), list(second)
        correlations = duplicates.find_duplicates(list(first.values()), list(second.values()), workers)
        for (i, j), correlation in correlations.items():
            path_names = f"{first_paths[i]} and {second_paths[j]}"
            if correlation > duplicates.SAME_IMAGE_THRESHOLD:
                audit.errors.append(f"{path_names} are the same image. Remove it from the {role} split{hint}.")
            else:
                audit.notes.append(f"{path_names} show nearly the same scene.")
    audit.errors = list(dict.fromkeys(audit.errors))  # several traversals can reach one broken link
    audit.notes += [note for note in skipped.notes if note not in audit.errors]
    return audit


def _list_contradictions(has_object: dict[Path, bool]) -> list[str]:
    """Describe each image without an object that is a byte-for-byte copy of one with an object."""
    sizes = {path: path.stat().st_size for path in sorted(has_object)}
    empty_sizes = {size for path, size in sizes.items() if not has_object[path]}
    shared_sizes = {size for path, size in sizes.items() if has_object[path] and size in empty_sizes}
    digests = {path: hashlib.sha256(path.read_bytes()).digest() for path, size in sizes.items() if size in shared_sizes}
    positives = {digest: path for path, digest in digests.items() if has_object[path]}
    return [
        f"{path} has no object, but its copy {positives[digest]} has one. Remove the image that is labelled wrongly."
        for path, digest in digests.items()
        if not has_object[path] and digest in positives
    ]


def _list_count_mismatches(split: Split, pairs: list[Pair]) -> list[str]:
    expected_counts = TEST_COUNTS if split.role == "test" else TRAIN_COUNTS
    counts = {split.name: len(pairs)}
    if split.role == "train":  # the standard TrainDataset concatenates two benchmarks
        sources = [identify_benchmark_by_files([pair.name]) for pair in pairs]
        counts = {name: sources.count(name) for name in expected_counts if name in sources} or counts
    return [
        f"{split.directory} has {count:,} pairs of {name}; "
        f"the benchmark's {split.role} set has {expected_counts[name]:,}."
        for name, count in counts.items()
        if expected_counts.get(name, count) != count
    ]
