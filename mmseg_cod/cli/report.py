"""``mmseg-cod report``: build tables, figures and an HTML page from score files."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from mmseg_cod.cli.options import parse_positive_int
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.outputs import check_outputs, remove_output, write_output
from mmseg_cod.io.text import escape_unprintable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scores", type=Path, nargs="+", metavar="SCORES", help="files from `score --json`")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("report"), metavar="DIR", help="output directory (default: report)"
    )
    parser.add_argument(
        "--name", nargs="+", help="a new name for each file's method; files with equal names are seeds of one method"
    )
    parser.add_argument(
        "--main",
        metavar="METHOD",
        help="the method that is compared with each other one, and whose worst images are shown (default: the first)",
    )

    tables = parser.add_argument_group("tables")
    tables.add_argument(
        "--measures",
        nargs="+",
        default=["S", "wF", "meanF", "meanE", "MAE"],
        metavar="NAME",
        help="the columns; add BIoU for Boundary IoU (default: S wF meanF meanE MAE)",
    )
    tables.add_argument(
        "--size-bounds",
        type=float,
        nargs="+",
        default=[2, 10],
        metavar="PERCENT",
        help="the fractions of the image area that separate the object sizes (default: 2 10)",
    )
    tables.add_argument(
        "--profile",
        nargs="+",
        action="extend",
        default=[],
        metavar="[METHOD=]FILE",
        help="add cost columns from files of `profile --json`",
    )
    tables.add_argument("--published", action="store_true", help="add FSANet, FGSA-Net and recent leading methods")
    tables.add_argument("--published-all", action="store_true", help="also add the baselines in the two papers")
    tables.add_argument(
        "--published-csv",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="add published rows from CSV files with columns such as method,dataset,S,MAE",
    )
    tables.add_argument("--ignore-protocol", action="store_true", help="rank hard masks and soft maps together")

    figures = parser.add_argument_group("example images")
    grid = figures.add_mutually_exclusive_group()
    grid.add_argument("--images", nargs="+", default=[], metavar="[SET/]NAME", help="the rows of the qualitative grid")
    grid.add_argument(
        "--grid-rows", type=parse_positive_int, default=6, metavar="N", help="choose N rows automatically (default: 6)"
    )
    figures.add_argument(
        "--worst", type=parse_positive_int, default=8, metavar="N", help="lowest-scoring images per set (default: 8)"
    )


def run(args: argparse.Namespace) -> int:
    from mmseg_cod.evaluation.report.build import FILES, Options, build_report
    from mmseg_cod.evaluation.report.runs import load_runs

    run_groups = load_runs(args.scores, args.name)
    inputs = {path.resolve() for path in (*args.scores, *args.published_csv)}
    directories = {Path(path).resolve() for runs in run_groups for run in runs for path in run["folders"].values()}
    for path in (args.out.resolve() / name for name in FILES):
        if path in inputs or directories.intersection(path.parents):
            raise CODError(f"{path} is an input of the report, or is inside an input directory. Choose another -o.")
    check_outputs((args.out / name for name in FILES), "-o")
    report = build_report(run_groups, Options(**{field.name: getattr(args, field.name) for field in fields(Options)}))
    for name in FILES:
        if name in report.files:
            write_output(args.out / name, report.files[name])
            print(escape_unprintable(str(args.out / name)))
        else:
            remove_output(args.out / name)
    for line in (*report.conclusion, *(f"note: {warning}" for warning in report.warnings)):
        print(escape_unprintable(line), file=sys.stderr)
    return 0
