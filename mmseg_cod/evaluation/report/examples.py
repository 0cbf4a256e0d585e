"""Selecting example images, and loading each with its mask and every method's map."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from mmseg_cod.datasets.directory_names import NEGATIVES
from mmseg_cod.datasets.label_sources import index_masks_at
from mmseg_cod.datasets.labels import MaskSource
from mmseg_cod.datasets.readers import read_image_for_mask, read_map, read_mask
from mmseg_cod.evaluation.report.rows import Row, group_rows
from mmseg_cod.evaluation.score_file import Result, select_object_images
from mmseg_cod.io.directories import index_images_by_name
from mmseg_cod.io.errors import CODError

_Source = TypeVar("_Source")


class Tile(NamedTuple):
    title: str
    image: Image.Image | None  # None if the file is missing or unreadable
    score: float | None = None  # the S of a map


class Example(NamedTuple):
    dataset: str
    name: str
    inputs: list[Tile]
    """The image, if its directory is known, and the mask."""
    maps: list[Tile]


def select_worst_images(row: Row, count: int) -> list[str]:
    return sorted(row.per_image, key=lambda name: row.per_image[name]["S"])[:count]


def select_typical_images(rows: Sequence[Row], count: int) -> list[tuple[str, str]]:
    """Return ``count`` (dataset, name) pairs, divided among the test sets, in a way that favors no method.

    In each test set, they are at evenly spaced quantiles of the mean S of all methods, from easy to hard.
    """
    candidates = {}
    for dataset, members in group_rows(rows, lambda row: row.dataset).items():
        scores: dict[str, list[float]] = {}
        for row in members:
            for name, values in row.per_image.items():
                scores.setdefault(name, []).append(values["S"])
        method_count = max(map(len, scores.values()))
        names = (name for name, values in scores.items() if len(values) == method_count)
        candidates[dataset] = sorted(names, key=lambda name: -fmean(scores[name]))
    round_robin = chain.from_iterable(zip_longest(*([dataset] * len(names) for dataset, names in candidates.items())))
    slots = list(islice((dataset for dataset in round_robin if dataset is not None), count))
    return [
        (dataset, names[int((index + 0.5) * len(names) / slots.count(dataset))])
        for dataset, names in candidates.items()
        for index in range(slots.count(dataset))
    ]


def find_named_image(rows: Sequence[Row], argument: str) -> tuple[str, str]:
    """Resolve ``NAME`` or ``SET/NAME``, with or without a file extension, to (dataset, name)."""
    for text in (argument, argument.removesuffix(Path(argument).suffix)):
        pairs = {(row.dataset, name) for row in rows for name in (text, text.removeprefix(f"{row.dataset}/"))}
        matches = sorted(p for p in pairs if any(r.dataset == p[0] and p[1] in r.runs[0]["per_image"] for r in rows))
        if len(matches) > 1:
            raise CODError(f"--images {argument} is ambiguous. Use {' or '.join(map('/'.join, matches))}.")
        if matches:
            return matches[0]
    example = next((f", such as {name}" for row in rows for name in row.runs[0]["per_image"]), "")
    raise CODError(f"--images {argument} is not a scored image. Use a name from the score files{example}.")


def load_examples(rows: Sequence[Row], images: Sequence[tuple[str, str]], side: int) -> Iterator[Example]:
    """Load each (dataset, name) at a longer side of ``side`` pixels. Of several runs, the one of median S is shown."""
    index_directory = cache(lambda directory: index_images_by_name(directory)[0])
    index_masks = cache(index_masks_at)
    median_runs = [sorted(row.runs, key=lambda run: run.get("S", 0))[(len(row.runs) - 1) // 2] for row in rows]
    for dataset, name in images:
        results = [run for run in median_runs if run["dataset"] == dataset and name in run["per_image"]]
        yield _load_example(results, name, side, index_directory, index_masks)


def _list_candidates(index: Mapping[str, _Source], result: Result, name: str) -> list[_Source]:
    """List the entries whose key is ``name`` and a suffix, such as ``_mask``, that every image with an object has.

    Score files do not record ``--img-suffix`` and ``--seg-map-suffix``.
    """
    suffixes = (key.removeprefix(name) for key in index if key.startswith(name))
    names = select_object_images(result)
    return [index[name + suffix] for suffix in suffixes if all(other + suffix in index for other in names)]


def _has_scored_area(mask: MaskSource, result: Result, name: str) -> bool:
    try:
        return read_mask(mask, result.get("mask_foreground")).mean() == result["per_image"][name].get("object_area")
    except CODError:
        return False


def _load_example(
    results: Sequence[Result],
    name: str,
    side: int,
    index_directory: Callable[[str], dict[str, Path]],
    index_masks: Callable[..., Mapping[str, MaskSource]],
) -> Example:
    size = None  # that of the first tile; maps are often saved square

    def find_mask(result: Result) -> MaskSource:
        directories = result["folders"]
        index = index_masks(directories["gt"], directories.get("images"), tuple(result.get("categories", ())))
        masks = _list_candidates(index, result, name)
        if len(masks) > 1:
            masks = [mask for mask in masks if _has_scored_area(mask, result, name)]
        return masks[0] if masks else index[name]

    def load_tile(read: Callable[[Result], np.ndarray], sources: Sequence[Result]) -> Image.Image | None:
        nonlocal size
        for result in sources:
            try:
                image = Image.fromarray(read(result))
            except (KeyError, CODError):  # the files may be deleted, or on another machine
                continue
            size = size or [max(round(length * side / max(image.size)), 1) for length in image.size]
            return image.resize((size[0], size[1]))
        return None

    def load_image(result: Result) -> np.ndarray:
        index, mask = index_directory(result["folders"]["images"]), find_mask(result)
        paths = [path for path in _list_candidates(index, result, name) if path != mask]
        return read_image_for_mask(paths[0] if len(paths) == 1 else index[name], mask, (side, side))

    def load_mask(result: Result) -> np.ndarray:
        return read_mask(find_mask(result), result.get("mask_foreground")) * np.uint8(255)

    def load_map(result: Result) -> np.ndarray:
        index, image_directory = index_directory(result["folders"]["pred"]), result["folders"].get("images", "")
        map_names = name, f"{Path(image_directory).name}/{name}", name.removeprefix(f"{NEGATIVES}/")  # as in `score`
        values = read_map(index[next((map_name for map_name in map_names if map_name in index), name)])
        return values * np.uint8(255) if result.get("binary_maps") else values

    has_images = any("images" in result["folders"] for result in results)
    inputs = [Tile("Image", load_tile(load_image, results))] if has_images else []
    inputs.append(Tile("Ground truth", load_tile(load_mask, results)))
    maps = [Tile(r["method"], load_tile(load_map, [r]), r["per_image"][name].get("S")) for r in results]
    return Example(results[0]["dataset"], name, inputs, maps)
