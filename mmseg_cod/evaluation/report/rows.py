"""The rows of a report, and which of them are comparable."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from statistics import fmean, stdev
from typing import Any, Literal, TypeVar

import numpy as np

from mmseg_cod.datasets.known_sets import TEST_COUNTS
from mmseg_cod.evaluation.score_file import Result, select_object_images
from mmseg_cod.evaluation.summary import IMAGE_MEAN_MEASURES, LOWER_IS_BETTER, MEASURES
from mmseg_cod.io.errors import CODError

SOFT_MAPS, HARD_MASKS = "soft maps", "hard masks"
VALUE_KEYS = ("count", *MEASURES, "empty_count", "false_alarm")

Kind = Literal["test_set", "super_class", "object_size", "empty_masks"]
_Key = TypeVar("_Key")


@dataclass(eq=False)
class Row:
    """One method's scores on one test set, or on a part of it. The row is measured if ``source`` is None."""

    method: str
    test_set: str
    dataset: str
    """The name of the test set or of the part, such as ``COD10K-Aquatic``."""
    values: dict[str, float]
    deviations: dict[str, float] = field(default_factory=dict)
    """The sample standard deviation of each measure over the runs, if there are several."""
    kind: Kind = "test_set"
    runs: Sequence[Result] = ()
    source: str | None = None
    protocol: str = SOFT_MAPS
    image_count: int = 0
    """The number of scored images in the whole test set."""
    has_unspecified_e: bool = False
    """Whether ``meanE`` holds a published E that may be the adaptive or the maximum E."""
    block: tuple[str, int] = ("", 0)
    """Rows of one ``dataset`` with equal blocks have the same images and protocol. Set by `rank_rows`."""
    coverage: str = ""
    ranks: dict[str, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        if self.source is not None:
            return f"{self.method} (published)"
        return f"{self.method} ({len(self.runs)} runs)" if len(self.runs) > 1 else self.method

    @property
    def is_partial(self) -> bool:
        """Whether the test set is a known benchmark, and has more images than were scored."""
        return self.image_count < TEST_COUNTS.get(self.test_set, 0)

    @cached_property
    def per_image(self) -> dict[str, dict[str, float]]:
        """The measures of each image with an object, averaged over the runs."""
        images = [select_object_images(run) for run in self.runs]
        if len(images) == 1:
            return images[0]
        keys = [key for key in IMAGE_MEAN_MEASURES if key in self.values]
        return {name: {key: fmean(run[name][key] for run in images) for key in keys} for name in images[0]}

    def is_ambiguous(self, measure: str) -> bool:
        return measure == "meanE" and self.has_unspecified_e


def group_rows(rows: Iterable[Row], get_key: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[get_key(row)].append(row)
    return dict(groups)


def build_measured_rows(runs: Sequence[Result], size_bounds: Sequence[float]) -> Iterator[Row]:
    """Yield one method's rows on one test set: the whole set, its super-classes, object sizes and empty masks.

    ``size_bounds`` are the ascending percentages of the image area that separate the object sizes.
    """
    first = runs[0]
    method, test_set, protocol = first["method"], first["dataset"], _detect_protocol(first)
    for run in runs[1:]:
        same_images = all(_have_same_masks(first, run, kind) for kind in ("test_set", "empty_masks"))
        if not same_images or _detect_protocol(run) != protocol:
            raise CODError(
                f"{first['run_name']} in {first['path']} and {run['run_name']} in {run['path']} are runs of {method}, "
                f"but differ in their {'protocol (hard masks or soft maps)' if same_images else 'images or masks'} "
                f"on {test_set}. Score them alike, or give them different names with --name."
            )
    base = Row(method, test_set, test_set, {}, runs=runs, protocol=protocol, image_count=first["count"])

    def build_row(kind: Kind, dataset: str, run_values: Sequence[Mapping[str, Any]], **changes: Any) -> Row:
        samples = {key: [v[key] for v in run_values] for key in VALUE_KEYS if all(key in v for v in run_values)}
        values = {key: sample[0] if key.endswith("count") else fmean(sample) for key, sample in samples.items()}
        deviations = {key: stdev(s) for key, s in samples.items() if len(s) > 1 and not key.endswith("count")}
        return replace(base, kind=kind, dataset=dataset, values=values, deviations=deviations, **changes)

    yield build_row("test_set", test_set, runs)
    for name in first["super_classes"]:
        yield build_row("super_class", f"{test_set}-{name}", [run["super_classes"].get(name, {}) for run in runs])
    for size, images in _group_images_by_size(first, size_bounds).items():
        yield build_row("object_size", f"{test_set}, objects {size}", [_average_images(run, images) for run in runs])
    if "empty_count" in first:
        yield build_row("empty_masks", test_set, runs, protocol=SOFT_MAPS, image_count=first["empty_count"])


def list_size_names(size_bounds: Sequence[float]) -> list[str]:
    ranges = (f"{low:g}% to {high:g}%" for low, high in pairwise(size_bounds))
    return [f"under {size_bounds[0]:g}%", *ranges, f"{size_bounds[-1]:g}% or more"]


def has_object_areas(result: Result) -> bool:
    return all("object_area" in row for row in select_object_images(result).values())


def list_common_images(first: Result, second: Result) -> list[str]:
    """List the images with an object whose masks have equal areas in both results, or else equal foreground rules."""
    a, b = select_object_images(first), select_object_images(second)
    names = sorted(a.keys() & b.keys())
    if has_object_areas(first) and has_object_areas(second):
        return [name for name in names if a[name]["object_area"] == b[name]["object_area"]]
    return names if first.get("mask_foreground") == second.get("mask_foreground") else []


def _have_same_masks(first: Result, second: Result, kind: Kind) -> bool:
    """Whether two results have the same images with objects of the same areas, or the same images with empty masks."""
    a, b = select_object_images(first), select_object_images(second)
    if kind == "empty_masks":
        return first["per_image"].keys() - a.keys() == second["per_image"].keys() - b.keys()
    return len(a) == len(b) == len(list_common_images(first, second))


def rank_rows(rows: Sequence[Row], ignore_protocol: bool) -> None:
    """Set each row's ``block`` and ``coverage``, and its ``ranks`` within that block."""
    groups = group_rows(rows, lambda row: (row.kind, row.dataset, "" if ignore_protocol else row.protocol))
    for (_, _, protocol), group in groups.items():
        blocks: list[list[Row]] = []
        for row in sorted(group, key=lambda row: row.source is not None):  # a block starts with a measured row
            block = next((block for block in blocks if _have_same_images(block[0], row)), None)
            if block is None:
                blocks.append(block := [])
            block.append(row)
        blocks.sort(key=len, reverse=True)
        for index, block in enumerate(blocks):
            has_equal_count = any(other[0].image_count == block[0].image_count for other in blocks[:index])
            coverage = _describe_coverage(block[0]) + (" (other images or masks)" if has_equal_count else "")
            for row in block:
                row.block, row.coverage, row.ranks = (protocol, index), coverage, {}
            _assign_ranks(block)


def _have_same_images(first: Row, second: Row) -> bool:
    if first.runs and second.runs:
        return _have_same_masks(first.runs[0], second.runs[0], first.kind)
    return first.image_count == second.image_count


def _describe_coverage(row: Row) -> str:
    count, total = row.image_count, TEST_COUNTS.get(row.test_set)
    if total is None or row.kind == "empty_masks":
        return f"{count:,} image{'s' * (count != 1)}"
    if count > total:
        return f"{count:,} images, where the benchmark has {total:,}"
    return f"all {total:,} images" if count == total else f"{count:,} of {total:,} images"


def _assign_ranks(block: Sequence[Row]) -> None:
    """Give the ranks 1 to 3 in each measure that two rows have. Values equal to three decimals share a rank."""
    for measure in (*MEASURES, "false_alarm"):
        values = {row: round(row.values[measure], 3) for row in block if measure in row.values}
        if len(values) > 1 and not any(row.is_ambiguous(measure) for row in block):
            best = sorted(set(values.values()), reverse=measure not in LOWER_IS_BETTER)[:3]
            for row, value in values.items():
                if value in best:
                    row.ranks[measure] = best.index(value) + 1


def _detect_protocol(result: Result) -> str:
    """Hard masks have the same precision and recall at every threshold above 0."""
    is_hard = result["count"] and all(len(set(result["curves"][name][1:])) == 1 for name in ("precision", "recall"))
    return HARD_MASKS if is_hard else SOFT_MAPS


def _group_images_by_size(result: Result, size_bounds: Sequence[float]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {name: [] for name in list_size_names(size_bounds)}
    if has_object_areas(result):
        members, bounds = list(groups.values()), np.divide(size_bounds, 100)
        for image, row in select_object_images(result).items():
            members[np.searchsorted(bounds, row["object_area"], side="right")].append(image)
    return {name: images for name, images in groups.items() if images}


def _average_images(result: Result, images: Sequence[str]) -> dict[str, float]:
    rows = [result["per_image"][image] for image in images]
    return {"count": len(rows)} | {key: fmean(row[key] for row in rows) for key in IMAGE_MEAN_MEASURES if key in result}
