"""The set that MMSegmentation's ``data_prefix`` and ``ann_file`` select, in place of layout discovery."""

import unicodedata
from pathlib import Path

from mmseg_cod.datasets.categories import Categories, reject_unknown_categories
from mmseg_cod.datasets.file_index import Suffixes, index_images
from mmseg_cod.datasets.known_sets import identify_benchmark_by_directory, identify_benchmark_by_files
from mmseg_cod.datasets.label_sources import identify_label_source
from mmseg_cod.datasets.layouts import Pair, apply_categories, match_directories, match_labels
from mmseg_cod.io.errors import CODError, raise_errors


def read_sample_names(ann_file: str) -> list[str]:
    """The nonempty lines of ``ann_file``: each is an image's path below the image directory, without its suffix."""
    try:
        lines = Path(ann_file).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise CODError(f"Cannot read ann_file {ann_file}: {error}. Name a text file with one sample a line.") from None
    if names := [unicodedata.normalize("NFC", line.strip()) for line in lines if line.strip()]:
        return names
    raise CODError(f"ann_file {ann_file} is empty. List one sample name a line.")


def list_explicit_pairs(
    image_directory: Path, mask_location: Path, suffixes: Suffixes, ann_file: str, categories: Categories = None
) -> list[Pair]:
    """The pairs that ``ann_file`` lists, or else one for each image. Other splits can share a mask directory.

    ``mask_location`` is a directory of masks, of LabelMe files or of YOLO files, or a COCO file.
    """
    names = read_sample_names(ann_file) if ann_file else None
    if source := identify_label_source(mask_location, image_directory):
        pairs, errors = match_labels(source, suffixes.image)
        if names:
            by_name = {pair.name: pair for pair in pairs}
            pairs = [by_name[name] for name in names if name in by_name]
            missing_names = [name for name in names if name not in by_name]
            hint = f"which has no valid label in {mask_location}. List names without suffixes."
            errors = [*(f"ann_file lists {name}, {hint}" for name in missing_names), *errors] if missing_names else []
    else:
        pairs, errors = match_directories(image_directory, mask_location, suffixes, True, names)
    pairs, errors = apply_categories(pairs, errors, categories)
    raise_errors(errors)
    reject_unknown_categories(categories, (pair.mask for pair in pairs), mask_location)
    return pairs


def list_unlabeled_images(image_directory: Path, suffix: str | None, ann_file: str) -> list[tuple[str, Path]]:
    """The name and path of each image that ``ann_file`` lists, or else of every image."""
    images, errors = index_images(image_directory, suffix)
    names = read_sample_names(ann_file) if ann_file else list(images)
    errors += [f"{ann_file} lists {name}, which is not in {image_directory}." for name in names if name not in images]
    raise_errors(errors)
    return [(name, images[name]) for name in names]


def identify_benchmark(image_directory: Path, names: list[str]) -> str | None:
    """The benchmark that the file names or the last three path components identify, as in ``CAMO/images/test``."""
    by_directory = map(identify_benchmark_by_directory, reversed(image_directory.absolute().parts[-3:]))
    return next(filter(None, by_directory), None) or identify_benchmark_by_files(names)
