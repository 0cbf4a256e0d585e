"""Accounting for the files under a data root that belong to no pair."""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets import layouts
from mmseg_cod.datasets.directory_names import find_image_directory, find_mask_directory, is_negatives_directory
from mmseg_cod.datasets.file_index import ANY_SUFFIXES, Suffixes
from mmseg_cod.datasets.label_formats.coco import is_coco_file
from mmseg_cod.datasets.label_sources import LabelSource, read_labels
from mmseg_cod.io.directories import are_copies, contains_only_outputs, ignore_error, list_files
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import IMAGE_SUFFIXES
from mmseg_cod.io.provenance import is_unmodified_output


class SkippedFiles(NamedTuple):
    errors: list[str]
    """One message for each directory of images and masks that has no split."""
    notes: list[str]
    """Counts of the other files by directory and suffix, and the entries that cannot be listed."""


def find_skipped_files(root: Path, suffixes: Suffixes = ANY_SUFFIXES) -> SkippedFiles:
    """Compare every file under ``root`` with the pairs of its splits."""
    skipped = SkippedFiles([], [])
    splits = layouts.scan_splits(root, ignore_error)
    pairs = [pair for split in splits if split.role != "redundant" for pair in layouts.match_files(split, suffixes)[0]]
    paired_files = {path for pair in pairs for path in (pair.image, Path(pair.mask))}
    sources = [split.labels for split in splits if split.labels]
    paired_files.update(source.image_list for source in sources if source.image_list)
    metadata_names = ("data.yaml", "classes.txt") if sources else ()
    roles = {
        directory: split.role for split in splits for directory in layouts.find_split_directories(split) if directory
    }
    ancestors = {root, *(parent for directory in roles for parent in directory.parents)}

    files_by_directory = defaultdict(list)
    for path in list_files(root, lambda error: skipped.notes.append(str(error))):
        if path not in paired_files and path.name not in metadata_names:
            outermost = next((parent for parent in reversed(path.parents) if _is_below(parent, ancestors)), None)
            files_by_directory[outermost or path.parent].append(path)

    unpaired_files = (path for paths in files_by_directory.values() for path in paths)
    label_stems = {stem for path in unpaired_files for stem in _list_labeled_stems(path)} if sources else set()
    for directory, paths in files_by_directory.items():
        unassigned = [] if directory in roles else _filter_labeled_images(paths, root)
        if sources and directory not in roles:  # beside mask files, label files are usually their originals
            unassigned = unassigned or _filter_annotated_images(paths, label_stems)
        if unassigned and not are_copies(unassigned, [pair.image for pair in pairs]):
            skipped.errors.append(
                f"{unassigned[0].parent} has images with {'labels' if sources else 'masks'}, but belongs to no split. "
                "Move them into a set such as "
                f"{root / 'NAME_train'}/{{images,masks}} (or NAME_val, NAME_test), or out of {root}."
            )
            continue
        if is_negatives_directory(directory) and any(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
            skipped.errors.append(
                f"{directory} has images that belong to no split. Move it beside the image directory of a set, "
                f"or out of {root}. A subdirectory that is named after a split belongs to that split only."
            )
            continue
        counts = Counter(path.suffix.lower() or "no suffix" for path in paths)
        suffix_counts = ", ".join(f"{suffix} ({count:,})" for suffix, count in sorted(counts.items()))
        reason = "TrainDataset replaces this set" if roles.get(directory) == "redundant" else "not part of any pair"
        skipped.notes.append(f"Skipped {len(paths):,} file(s) in {directory}, {reason}: {suffix_counts}.")
    return skipped


def _is_below(directory: Path, ancestors: set[Path]) -> bool:
    """Whether ``directory`` is a child of one of ``ancestors``, and is not one of them."""
    return directory.parent in ancestors and directory not in ancestors


def _list_labeled_stems(path: Path) -> list[str]:
    """The stems of the images that ``path`` can label: those that a COCO file lists, or else its own."""
    if path.suffix.lower() == ".json" and is_coco_file(path):
        labels = read_labels(LabelSource("COCO", path, path.parent), None, False)[0]
        return [label.image.stem for label in labels.values()]
    return [path.stem] if path.suffix.lower() in (".json", ".txt") else []


def _filter_annotated_images(paths: list[Path], label_stems: set[str]) -> list[Path]:
    """Select the images that have one of ``label_stems``, but no outputs."""
    return [
        path
        for path in paths
        if path.suffix.lower() in IMAGE_SUFFIXES and path.stem in label_stems and not is_unmodified_output(path)
    ]


def _filter_labeled_images(paths: list[Path], root: Path) -> list[Path]:
    """Select the images below an image directory that has a mask directory beside it. Predictions do not count."""

    @cache
    def is_labeled(directory: Path) -> bool:
        if directory == root:
            return False
        if is_labeled(parent := directory.parent):
            return True
        try:
            mask_directory = find_image_directory(parent) == directory and find_mask_directory(parent)
        except CODError:  # several candidates for the image directory or the mask directory
            return False
        return isinstance(mask_directory, Path) and not contains_only_outputs(mask_directory)

    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES and is_labeled(path.parent)]
