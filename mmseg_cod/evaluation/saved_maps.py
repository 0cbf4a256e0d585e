"""Matching directories of saved maps to test sets, and scoring their files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmseg_cod.datasets.directory_names import NEGATIVES
from mmseg_cod.datasets.inversion import reject_inverted_set
from mmseg_cod.datasets.known_sets import is_outside_protocol
from mmseg_cod.datasets.labels import Label, MaskSource
from mmseg_cod.datasets.mask_values import Foreground
from mmseg_cod.datasets.readers import format_size, has_software_tag, read_map, read_mask
from mmseg_cod.evaluation.mask_sets import MaskSet, get_set_name
from mmseg_cod.evaluation.measures import ImageScore, score_image
from mmseg_cod.evaluation.score_file import Result, build_result
from mmseg_cod.io.directories import ignore_error, index_images_by_name, list_subdirectories, require_directory
from mmseg_cod.io.errors import CODError, raise_errors
from mmseg_cod.io.parallel import map_in_threads


class MapSet(NamedTuple):
    """One method's maps for one `MaskSet`."""

    method: str
    directory: Path
    maps: dict[str, Path]


def find_map_sets(
    preds: Sequence[Path], mask_sets: Sequence[MaskSet], names: Sequence[str] | None = None
) -> dict[str, list[MapSet]]:
    """Each test set's maps, by method. A missing map is an error; a method may lack a whole set."""
    methods = [method for pred in preds for method in _find_methods(pred, mask_sets)]
    if names is None:
        names = _derive_method_names([method_directory for method_directory, _ in methods])
    elif len(names) != len(methods) or len(set(names)) != len(names):
        raise CODError(f"--name needs {len(methods)} different name(s), one for each method.")
    map_sets: dict[str, list[MapSet]] = {}
    errors = []
    for mask_set in mask_sets:
        for name, (_, directories) in zip(names, methods, strict=True):
            if directory := directories.get(mask_set.name):
                maps, duplicate_errors = index_images_by_name(directory)
                maps = {_match_sample_name(map_name, mask_set, maps): path for map_name, path in maps.items()}
                map_sets.setdefault(mask_set.name, []).append(MapSet(name, directory, maps))
                errors += duplicate_errors + _describe_missing_maps(mask_set, directory, maps)
        method_counts = Counter(map_set.method for map_set in map_sets.get(mask_set.name, []))
        repeated_methods = [name for name, count in method_counts.items() if count > 1]
        errors += [f"{name} is given twice for {mask_set.name}. Pass each directory once." for name in repeated_methods]
    raise_errors(errors, "Every mask needs a map of the same name.")
    return map_sets


def find_skipped_directories(
    preds: Sequence[Path], mask_sets: Sequence[MaskSet], map_sets: Iterable[MapSet]
) -> list[Path]:
    """List the subdirectories of ``preds`` that have a ``<set>/`` or ``<method>/<set>/`` and none of ``map_sets``."""
    set_names = {mask_set.name.casefold() for mask_set in mask_sets}
    scored_directories = {map_set.directory for map_set in map_sets}
    used_directories = scored_directories.union(*(directory.parents for directory in scored_directories))

    def contains_set(directory: Path, depth: int) -> bool:
        return any(
            get_set_name(child).casefold() in set_names or (depth > 1 and contains_set(child, depth - 1))
            for child in list_subdirectories(directory, ignore_error)
        )

    return [
        child
        for pred in dict.fromkeys(Path(os.path.abspath(pred)) for pred in preds)
        if pred not in scored_directories
        for child in list_subdirectories(pred)
        if child not in used_directories and contains_set(child, depth=2)
    ]


def score_map_sets(
    mask_set: MaskSet, map_sets: Sequence[MapSet], foreground: Foreground = None, workers: int | None = None
) -> tuple[list[Result], list[int]]:
    """Score each method, reading each mask once. Also count each method's maps that had to be resized."""
    required_images = [set(_list_required_masks(mask_set, map_set.maps)) for map_set in map_sets]
    # Schedule the largest files first, to balance the load of the threads.
    images = sorted(set().union(*required_images), key=lambda image: (-_estimate_cost(mask_set.masks[image]), image))
    reject_inverted_set((mask_set.masks[image] for image in images), foreground)
    is_binary = [_are_binary_maps(map_set.maps.values()) for map_set in map_sets]

    def score_methods(image: str) -> list[tuple[int, ImageScore, bool]]:
        mask = read_mask(mask_set.masks[image], foreground)
        scored = []
        for index, map_set in enumerate(map_sets):
            if image in required_images[index]:
                pred = read_map(map_set.maps[image])
                if is_binary[index]:
                    pred = pred * np.uint8(255)
                resized_pred = _resize_to_mask(pred, mask, map_set.maps[image], mask_set.masks[image])
                scored.append((index, score_image(resized_pred, mask), pred.shape != mask.shape))
        return scored

    scores: list[dict[str, ImageScore]] = [{} for _ in map_sets]
    resized_counts = [0] * len(map_sets)
    for image, scored in zip(images, map_in_threads(score_methods, images, mask_set.name, workers), strict=True):
        for index, image_score, was_resized in scored:
            scores[index][image] = image_score
            resized_counts[index] += was_resized
    results = [
        build_result(
            maps.method,
            mask_set.name,
            method_scores,
            maps.directory,
            mask_set.directory,
            mask_set.image_directory,
            foreground,
            mask_set.categories,
        )
        | ({"binary_maps": True} if binary else {})
        for maps, method_scores, binary in zip(map_sets, scores, is_binary, strict=True)
    ]
    return results, resized_counts


def _estimate_cost(mask: MaskSource) -> int:
    return 0 if isinstance(mask, Label) else mask.stat().st_size


def _match_sample_name(map_name: str, mask_set: MaskSet, maps: dict[str, Path]) -> str:
    """The map of ``negatives/a.jpg`` can be ``a.png``, and that of ``images/b.jpg`` can be ``images/b.png``."""
    prefix = f"{mask_set.image_directory.name}/" if mask_set.image_directory else ""
    names = (map_name, f"{NEGATIVES}/{map_name}", map_name.removeprefix(prefix))
    name = next((name for name in names if name in mask_set.masks), map_name)
    return map_name if name in maps else name


def _are_binary_maps(paths: Iterable[Path]) -> bool:
    """Whether one directory's maps are saved as 0/1: the maximum over all of them is 1.

    A single map cannot decide this, because a 0-255 map of an empty scene can also peak at 1.
    """
    maximum = 0
    for path in paths:
        try:
            maximum = max(maximum, int(read_map(path).max()))
        except CODError:  # reported when the map is scored
            continue
        if maximum > 1 or has_software_tag(path):  # this package always writes 0-255
            return False
    return maximum == 1


def _resize_to_mask(pred: np.ndarray, mask: np.ndarray, pred_path: Path, mask_path: MaskSource) -> np.ndarray:
    if pred.shape == mask.shape:
        return pred
    if pred.shape[::-1] == mask.shape:
        raise CODError(
            f"{pred_path} is {format_size(pred.shape)} but {mask_path} is {format_size(mask.shape)}. "
            "Rotate one of them."
        )
    return cv2.resize(pred, mask.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _list_required_masks(mask_set: MaskSet, maps: dict[str, Path]) -> list[str]:
    """List the masks that require a map. COD10K's NonCAM masks do only if ``maps`` has a NonCAM entry."""
    includes_non_cam = any(map(is_outside_protocol, maps)) or all(map(is_outside_protocol, mask_set.masks))
    return [name for name in mask_set.masks if includes_non_cam or not is_outside_protocol(name)]


def _describe_missing_maps(mask_set: MaskSet, directory: Path, maps: dict[str, Path]) -> list[str]:
    """Return one error per missing map, or a single one if a subdirectory has all maps, as `predict` writes them."""
    required_names = _list_required_masks(mask_set, maps)
    missing_names = [name for name in required_names if name not in maps]
    suffix = f"/{missing_names[0]}" if missing_names else None
    subdirectories = {name.removesuffix(suffix) for name in maps if suffix and name.endswith(suffix)}
    for subdirectory in sorted(subdirectories, key=lambda name: (name.partition("/")[0] != "map", name)):
        if all(f"{subdirectory}/{name}" in maps for name in required_names):
            return [f"The maps for {mask_set.name} are in a subdirectory. Pass --pred {directory / subdirectory}."]
    return [f"{mask_set.masks[name]} has no prediction in {directory}." for name in missing_names]


def _index_directories_by_set(directory: Path, mask_sets: Sequence[MaskSet]) -> dict[str, Path]:
    names = {mask_set.name.casefold(): mask_set.name for mask_set in mask_sets}
    directories: dict[str, Path] = {}
    for child in list_subdirectories(directory):
        name = names.get(get_set_name(child).casefold())
        if name and directories.setdefault(name, child) != child:
            raise CODError(f"{directories[name]} and {child} both contain maps for {name}. Give --pred one of them.")
    return directories


def _find_methods(pred: Path, mask_sets: Sequence[MaskSet]) -> Iterator[tuple[Path, dict[str, Path]]]:
    """Each method's directory, with its directory of maps for each test set."""
    pred = Path(os.path.abspath(require_directory(pred)))
    matching_sets = [mask_set for mask_set in mask_sets if mask_set.name.casefold() == get_set_name(pred).casefold()]
    methods = [
        (child, sets) for child in list_subdirectories(pred) if (sets := _index_directories_by_set(child, mask_sets))
    ]
    if matching_sets:
        yield pred.parent, {matching_sets[0].name: pred}
    elif sets := _index_directories_by_set(pred, mask_sets):
        yield pred, sets
    elif methods:
        yield from methods
    elif len(mask_sets) == 1:
        yield pred, {mask_sets[0].name: pred}
    else:
        raise CODError(
            f"{pred} has no directory named after a test set ({', '.join(s.name for s in mask_sets)}). "
            "Put the maps in such directories, or pass a single set as --gt."
        )


def _derive_method_names(directories: Sequence[Path]) -> list[str]:
    """Name each method after the shortest suffix of its directory path that makes the names unique."""
    distinct = set(directories)
    for depth in range(1, max(len(directory.parts) for directory in directories) + 1):
        names = {directory: "/".join(directory.parts[-depth:]) for directory in distinct}
        if len(set(names.values())) == len(distinct):
            break
    return [names[directory] for directory in directories]
