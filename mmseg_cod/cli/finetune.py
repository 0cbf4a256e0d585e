"""``mmseg-cod finetune``: from a directory of labelled images to a calibrated model."""

import argparse
import math
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mmseg_cod.cli.check import add_suffix_options
from mmseg_cod.cli.model_arguments import add_loading_arguments
from mmseg_cod.cli.options import add_label_options, parse_positive_int
from mmseg_cod.cli.process import suppress_library_logs, suspend_garbage_collection
from mmseg_cod.io.errors import CODError, require_stack
from mmseg_cod.io.outputs import check_outputs
from mmseg_cod.io.text import escape_unprintable

if TYPE_CHECKING:
    from mmseg_cod.finetuning.run import FinetuneResult

_DATASET_OPTIONS = ("categories", "mask_foreground", "img_suffix", "seg_map_suffix")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="a data root, such as a directory with images/ and masks/"
    )
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="FILE.safetensors")
    parser.add_argument(
        "--model",
        default="default",
        metavar="NAME|FILE",
        help="the starting model: a name from `mmseg-cod models` or a checkpoint (default: %(default)s)",
    )
    add_loading_arguments(parser)
    parser.add_argument(
        "--max-minutes", type=float, default=30, metavar="N", help="time limit of the whole command (default: 30)"
    )
    parser.add_argument(
        "--max-steps", type=parse_positive_int, metavar="N", help="training steps (default: from the number of images)"
    )
    add_label_options(parser)
    add_suffix_options(parser)


def _check_arguments(args: argparse.Namespace) -> None:
    if not 0 < args.max_minutes < math.inf:
        raise CODError(f"--max-minutes must be a positive number, not {args.max_minutes}.")
    if args.out.suffix != ".safetensors":
        raise CODError(f"-o {args.out} must end in .safetensors. `mmseg-cod export` converts that file to ONNX.")
    if Path(args.model).suffix == ".onnx":
        raise CODError(f"{args.model} is an ONNX file, which cannot be trained. Pass its checkpoint as --model.")
    check_outputs([args.out], "-o")


def _print_result(result: "FinetuneResult", args: argparse.Namespace) -> None:
    from mmseg_cod.finetuning.comparison import describe_uncertainty, format_comparison

    print(f"\n{format_comparison(result.before, result.after)}\n\n{describe_uncertainty(result.before, result.after)}")
    if result.is_improvement:
        print(escape_unprintable(f"Wrote the fine-tuned model to {args.out}. To use it:"))
    else:
        print(
            escape_unprintable(
                f"Fine-tuning did not beat {args.model} by more than the noise of these scores, so {args.out} holds "
                "the starting model. More images or a higher --max-minutes may help. To use it:"
            )
        )
    command = ["mmseg-cod", "predict", "IMAGES", "-o", "out", "--model", str(args.out)]
    command += ["--encoder", result.encoder] if result.encoder else []
    command += [word for module in args.imports for word in ("--import", module)]
    command += ["--min-object-size", str(result.data.min_object_size)] if result.data.min_object_size else []
    print(f"    {escape_unprintable(shlex.join(command))}")


def run(args: argparse.Namespace) -> int:
    start_time, stdout = time.monotonic(), sys.stdout
    _check_arguments(args)
    require_stack()
    with suppress_library_logs():
        with suspend_garbage_collection():
            from mmseg_cod.finetuning.run import FinetuneOptions, FinetuneRun

        dataset_options = {name: getattr(args, name) for name in _DATASET_OPTIONS}
        options = FinetuneOptions(
            args.data, args.out, args.model, args.max_minutes, args.max_steps, args.encoder, dataset_options, start_time
        )
        result = FinetuneRun(options, lambda line: print(escape_unprintable(line), file=stdout, flush=True)).run()
    _print_result(result, args)
    return 0
