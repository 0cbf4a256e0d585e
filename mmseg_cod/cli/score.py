"""``mmseg-cod score``: score saved maps against masks."""

import argparse
import os
import sys
from pathlib import Path

from mmseg_cod.cli.check import add_suffix_options
from mmseg_cod.cli.options import add_reading_options
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.outputs import check_outputs, write_output
from mmseg_cod.io.text import escape_unprintable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pred",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="DIR",
        help="a directory of maps, of <set>/ directories, or of <method>/<set>/ directories",
    )
    parser.add_argument(
        "--gt",
        type=Path,
        required=True,
        metavar="PATH",
        help="a directory of masks, of labels or of test sets, a data root, or a COCO file",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all scores, for `mmseg-cod report`")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write one row per image")
    parser.add_argument("--name", nargs="+", help="the methods' names (default: their directory names)")
    add_reading_options(parser)
    add_suffix_options(parser)


def run(args: argparse.Namespace) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # images are scored in parallel, one thread each
    import cv2

    from mmseg_cod.datasets.file_index import Suffixes
    from mmseg_cod.datasets.mask_values import parse_foreground
    from mmseg_cod.evaluation.listing import encode_per_image_csv, format_score_table
    from mmseg_cod.evaluation.mask_sets import find_mask_sets
    from mmseg_cod.evaluation.saved_maps import find_map_sets, find_skipped_directories, score_map_sets
    from mmseg_cod.evaluation.score_file import write_results
    from mmseg_cod.io.image_files import IMAGE_SUFFIXES

    cv2.setNumThreads(1)
    foreground = parse_foreground(args.mask_foreground)
    for option, output in (("--json", args.json), ("--csv", args.csv)):
        if output is not None:
            if output.suffix.lower() in IMAGE_SUFFIXES:
                raise CODError(f"{option} {output} names an image. Give a name that ends in .json or .csv.")
            check_outputs([output], option)
    if args.json and args.csv and args.json.resolve() == args.csv.resolve():
        raise CODError(f"--json and --csv both name {args.json}. Give each its own file.")

    mask_sets = find_mask_sets(args.gt, Suffixes(args.img_suffix, args.seg_map_suffix), args.categories)
    map_sets = find_map_sets(args.pred, mask_sets, args.name)
    all_map_sets = [maps for method_maps in map_sets.values() for maps in method_maps]
    methods = dict.fromkeys(maps.method for maps in all_map_sets)
    results = []
    notes = [
        f"{directory} is not scored, because its test sets are nested more deeply than the others. Add it to --pred."
        for directory in find_skipped_directories(args.pred, mask_sets, all_map_sets)
    ]
    for mask_set in mask_sets:
        method_maps = map_sets.get(mask_set.name, [])
        scored, resized_counts = score_map_sets(mask_set, method_maps, foreground, args.workers)
        results += scored
        missing_methods = [method for method in methods if all(maps.method != method for maps in method_maps)]
        notes += [f"{method} has no maps for {mask_set.name}." for method in missing_methods]
        for maps, count in zip(method_maps, resized_counts, strict=True):
            if count:
                notes.append(f"{maps.directory}: {count} map(s) resized to their masks.")
            if unmatched_count := len(maps.maps.keys() - mask_set.masks.keys()):
                notes.append(f"{maps.directory}: {unmatched_count} map(s) have no mask and are not scored.")

    print(format_score_table(results))
    for note in notes:
        print(f"note: {escape_unprintable(note)}", file=sys.stderr)
    if args.json:
        write_results(args.json, results, flat=len(results) == 1)
    if args.csv:
        write_output(args.csv, encode_per_image_csv(results))
    return 0
