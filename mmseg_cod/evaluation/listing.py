"""The output formats of `mmseg-cod score`: a terminal table, and a CSV file with one row per image."""

from collections.abc import Sequence
from itertools import chain

from mmseg_cod.datasets.known_sets import CHAMELEON_WARNING
from mmseg_cod.evaluation.score_file import Result, list_super_class_rows
from mmseg_cod.evaluation.summary import MEASURES
from mmseg_cod.io.text import encode_csv, escape_unprintable, format_table


def format_score_table(results: Sequence[Result]) -> str:
    keys = ["count", *MEASURES]
    if any("empty_count" in result for result in results):
        keys += ["empty_count", "false_alarm"]
    lines = [["method", "dataset", *keys]]
    for row in (row for result in results for row in (result, *list_super_class_rows(result))):
        cells = ("-" if key not in row else format(row[key], "d" if "count" in key else ".4f") for key in keys)
        lines.append([row["method"], row["dataset"], *cells])
    notes = [
        escape_unprintable(
            f"note: the {result['dataset']} maps of {result['method']} contain only 0 and 1, so 1 is read as 255."
        )
        for result in results
        if result.get("binary_maps")
    ]
    if any(result["dataset"] == "CHAMELEON" for result in results):
        notes.append(f"note: {CHAMELEON_WARNING}")
    return "\n".join([format_table(lines, label_count=2), *notes])


def encode_per_image_csv(results: Sequence[Result]) -> bytes:
    keys = [*MEASURES, "false_area", "object_area"]
    rows = (
        [result["method"], result["dataset"], image, *map(row.get, keys)]
        for result in results
        for image, row in result["per_image"].items()
    )
    return encode_csv(chain([["method", "dataset", "image", *keys]], rows))
