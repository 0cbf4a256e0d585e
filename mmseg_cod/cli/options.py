"""Options that several sub-commands share."""

import argparse


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_categories_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--categories",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the COCO, LabelMe or YOLO categories that count as object (default: all)",
    )


def add_label_options(parser: argparse.ArgumentParser) -> None:
    add_categories_option(parser)
    parser.add_argument(
        "--mask-foreground",
        metavar="RULE",
        help="the masks' foreground: nonzero, bright (above 128), or pixel values, such as 1 or 1,2 "
        "(default: inferred from each mask; an ambiguous mask is an error)",
    )


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add_label_options(parser)
    parser.add_argument(
        "--workers", type=parse_positive_int, metavar="N", help="threads (default: one per core, up to 8)"
    )
