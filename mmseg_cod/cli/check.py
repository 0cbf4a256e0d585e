"""``mmseg-cod check``: validate a dataset."""

import argparse
from pathlib import Path

from mmseg_cod.cli.options import add_reading_options
from mmseg_cod.io.text import escape_unprintable, format_table


def add_suffix_options(parser: argparse.ArgumentParser) -> None:
    for option, kind, example in (("--img-suffix", "images", ".jpg"), ("--seg-map-suffix", "masks", "_mask.png")):
        parser.add_argument(option, metavar="SUFFIX", help=f"read only the {kind} that end in this, such as {example}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", type=Path, metavar="ROOT", help="the data root, as passed to --data-root")
    add_reading_options(parser)
    add_suffix_options(parser)


def run(args: argparse.Namespace) -> int:
    from mmseg_cod.datasets.audit import audit_data_root
    from mmseg_cod.datasets.file_index import Suffixes
    from mmseg_cod.datasets.mask_values import parse_foreground

    suffixes = Suffixes(args.img_suffix, args.seg_map_suffix)
    audit = audit_data_root(args.root, parse_foreground(args.mask_foreground), args.workers, suffixes, args.categories)
    print(
        format_table(
            [[split.role, split.name, f"{count:,} pairs"] for split, count in audit.counts.items()], label_count=2
        )
    )
    for kind, messages in (("note", audit.notes), ("error", audit.errors)):
        for message in messages:
            print(f"{kind}: {escape_unprintable(message)}")
    print(f"{len(audit.errors) or 'No'} error{'' if len(audit.errors) == 1 else 's'}.")
    return 1 if audit.errors else 0
