"""``mmseg-cod train`` and ``tools/train.py``."""

import argparse
from typing import TYPE_CHECKING

from mmseg_cod.cli.launch import add_runner_arguments, add_validation, build_runner, load_runner_config

if TYPE_CHECKING:
    from mmengine.config import Config


def _parse_fraction(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError("must be between 0 and 1, such as 0.1")
    return float(text)


def add_split_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--val-fraction",
        type=_parse_fraction,
        metavar="FRACTION",
        help="hold out this fraction of the training images for validation, which selects best.pth in training",
    )
    parser.add_argument(
        "--exclude-test-duplicates",
        action="store_true",
        help="leave out the training images that `mmseg-cod check` finds in a test set",
    )


def apply_split_arguments(cfg: "Config", args: argparse.Namespace) -> None:
    from mmseg_cod.cli.training_data import exclude_test_duplicates, hold_out_validation_set

    if args.exclude_test_duplicates:  # first, so that the held-out images have none either
        exclude_test_duplicates(cfg)
    if args.val_fraction:
        hold_out_validation_set(cfg, args.val_fraction)
    add_validation(cfg)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_arguments(parser)
    parser.add_argument(
        "--resume", nargs="?", const=True, metavar="CHECKPOINT", help="resume from the latest checkpoint, or this one"
    )
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    add_split_arguments(parser)


def run(args: argparse.Namespace) -> int:
    cfg = load_runner_config(args)
    cfg.resume = args.resume or cfg.get("resume", False)
    if args.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    apply_split_arguments(cfg, args)
    build_runner(cfg).train()
    return 0
