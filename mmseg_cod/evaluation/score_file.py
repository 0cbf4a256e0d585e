"""The JSON file that `score` and a test run write, and `report` reads."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mmseg_cod.datasets.known_sets import parse_super_class
from mmseg_cod.datasets.mask_values import Foreground, parse_foreground
from mmseg_cod.evaluation.measures import ImageScore
from mmseg_cod.evaluation.summary import (
    CURVES,
    MEASURES,
    OPTIONAL_MEASURES,
    PROTOCOL_MEASURES,
    compute_mean_curves,
    iterate_image_rows,
    summarise,
)
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.outputs import write_output
from mmseg_cod.io.text import escape_unprintable

FORMAT = "mmseg-cod-scores"
VERSION = 1
MAX_BYTES = 500 * 10**6

Result = dict[str, Any]
"""One method on one dataset: the benchmark row, with the further keys that docs/scoring.md lists."""

DirectoriesByDataset = Mapping[str, str | Path] | None

_Score = Annotated[float, msgspec.Meta(ge=0, le=2)]  # E divides by the pixel count minus 1, so it can exceed 1
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Curve = Annotated[list[_Score], msgspec.Meta(min_length=256, max_length=256)]


class _RowSchema(msgspec.Struct, kw_only=True):
    count: _Count
    empty_count: _Count = 0


class _ResultSchema(_RowSchema, kw_only=True):
    method: str
    dataset: str
    folders: dict[str, str]
    super_classes: dict[str, _RowSchema]
    curves: dict[str, _Curve]
    per_image: dict[str, dict[str, _Score]]
    mask_foreground: str | int | list[int] | None = None
    binary_maps: bool = False
    categories: list[str] | None = None


def build_result(
    method: str,
    dataset: str,
    scores: Mapping[str, ImageScore],
    pred: str | Path | None = None,
    gt: str | Path | None = None,
    images: str | Path | None = None,
    foreground: Foreground = None,
    categories: Sequence[str] | None = None,
) -> Result:
    """Build the result of one method on one dataset. `report` reads its thumbnails from the directories."""
    names = sorted(scores)
    ordered = [scores[name] for name in names]
    groups = defaultdict(list)
    for name in names:
        if group := parse_super_class(name):
            groups[group].append(scores[name])
    directories = {"pred": pred, "gt": gt, "images": images}
    return {
        **summarise(ordered),
        "method": method,
        "dataset": dataset,
        "folders": {
            kind: os.path.abspath(directory) for kind, directory in directories.items() if directory is not None
        },
        "mask_foreground": parse_foreground(foreground),
        **({"categories": categories} if categories else {}),
        "super_classes": {group: summarise(members) for group, members in sorted(groups.items())},
        "curves": compute_mean_curves(ordered),
        "per_image": dict(zip(names, iterate_image_rows(ordered), strict=True)),
    }


def write_results(path: str | Path, results: Sequence[Result], flat: bool = False) -> None:
    """Write a score file: a list under ``results`` or, if ``flat``, the only result at the top level."""
    body = results[0] if flat else {"results": results}
    write_output(Path(path), json.dumps({"format": FORMAT, "version": VERSION, **body}).encode() + b"\n")


def write_score_file(
    path: str | Path,
    scores: Mapping[str, Mapping[str, ImageScore]],
    method: str,
    pred: DirectoriesByDataset = None,
    gt: DirectoriesByDataset = None,
    images: DirectoriesByDataset = None,
    foreground: Foreground = None,
    categories: Sequence[str] | None = None,
) -> None:
    """Write one method's ``{dataset: {image name: score}}`` for `mmseg-cod report`.

    ``pred``, ``gt`` and ``images`` give each dataset's directory of saved maps, masks and images.
    """
    results = []
    for dataset, by_name in scores.items():
        map_directory, mask_directory, image_directory = (
            (directories or {}).get(dataset) for directories in (pred, gt, images)
        )
        results.append(
            build_result(
                method, dataset, by_name, map_directory, mask_directory, image_directory, foreground, categories
            )
        )
    write_results(path, results)


def read_results(path: str | Path) -> list[Result]:
    """The results in a score file of either shape, with every key that `report` reads validated."""
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise CODError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Score fewer methods per file.")
    hint = "Write it with `mmseg-cod score --json`."
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CODError(f"{path} is not JSON ({error}). {hint}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise CODError(f"{path} is not a score file. {hint}")
    if content.get("version") != VERSION:
        raise CODError(
            f"{path} has format version {content.get('version')!r}, and this mmseg-cod reads {VERSION}. "
            "Upgrade mmseg-cod, or score the maps again."
        )
    results = content.get("results", [content])
    if not isinstance(results, list) or not results:
        raise CODError(f"{path} contains no results. {hint}")
    try:
        for result in results:
            _validate_result(result)
    except msgspec.ValidationError as error:
        raise CODError(f"{path} has an invalid result: {escape_unprintable(str(error))}. {hint}") from None
    return results


def _validate_result(result: Any) -> None:
    """Raise ``msgspec.ValidationError`` unless ``result`` has the keys that its image counts imply."""
    msgspec.convert(result, _ResultSchema)
    measures = (*PROTOCOL_MEASURES, *(key for key in OPTIONAL_MEASURES if key in result))
    for row in (result, *result["super_classes"].values()):
        keys = (*(measures if row["count"] else ()), *(("false_alarm",) if "empty_count" in row else ()))
        msgspec.convert(row, _define_score_schema(keys))
    if result["count"]:
        msgspec.convert(result | {"per_image": select_object_images(result)}, _define_detail_schema(measures))


@cache
def _define_score_schema(required_keys: tuple[str, ...]) -> Any:
    optional_keys = (key for key in (*MEASURES, "false_alarm", "object_area") if key not in required_keys)
    fields: list[Any] = [*((key, _Score) for key in required_keys), *((key, _Score, 0) for key in optional_keys)]
    return msgspec.defstruct("Scores", fields)


@cache
def _define_detail_schema(measures: tuple[str, ...]) -> Any:
    """The schema of the curves and per-image rows of a result whose ``count`` is not 0."""
    curves = msgspec.defstruct("Curves", [(name, _Curve) for name in CURVES])
    per_image = Annotated[dict[str, _define_score_schema(measures)], msgspec.Meta(min_length=1)]  # type: ignore[valid-type, misc]
    return msgspec.defstruct("Details", [("curves", curves), ("per_image", per_image)])


def select_object_images(result: Result) -> dict[str, dict[str, float]]:
    """The per-image rows that the benchmark row aggregates: those whose mask has an object."""
    return {name: row for name, row in result["per_image"].items() if "false_area" not in row}


def list_super_class_rows(result: Result) -> list[Result]:
    """COD10K's super-classes as rows of their own, with dataset names such as ``COD10K-Aquatic``."""
    return [
        {**row, "method": result["method"], "dataset": f"{result['dataset']}-{group}"}
        for group, row in result["super_classes"].items()
    ]
