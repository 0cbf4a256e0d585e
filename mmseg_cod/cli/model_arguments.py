"""The options that select a model, shared by ``predict``, ``export`` and ``serve``."""

import argparse
import sys
from typing import TYPE_CHECKING

from mmseg_cod.cli.options import parse_positive_int
from mmseg_cod.cli.process import suppress_library_logs, suspend_garbage_collection
from mmseg_cod.cli.user_modules import add_import_argument
from mmseg_cod.predict.choices import ENGINES, PRECISIONS
from mmseg_cod.predict.requirements import has_torch_stack, require_openvino

if TYPE_CHECKING:
    from mmseg_cod.predict.predictor import Predictor


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", metavar="FILE", help="the frozen encoder's weights, if they cannot be downloaded")
    add_import_argument(parser)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if torch has one)")
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="auto uses bfloat16 on hardware that has it"
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default="default",
        metavar="NAME|FILE",
        help="a name from `mmseg-cod models`, a checkpoint or an .onnx file (default: %(default)s)",
    )
    add_loading_arguments(parser)


def add_predictor_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--threshold", type=float, help="probability above which a pixel is foreground (default: 0.5)")
    parser.add_argument(
        "--min-object-size",
        type=parse_positive_int,
        metavar="PIXELS",
        help="search the whole image for objects down to this length; half the length takes four times as long",
    )
    parser.add_argument(
        "--extra-views",
        action=argparse.BooleanOptionalAction,
        help="predict elongated images in parts, and small or uncertain candidates again in a close-up "
        "(default: on for the bundled models)",
    )
    add_device_arguments(parser)
    parser.add_argument(
        "--engine",
        choices=ENGINES,
        default="auto",
        help="default: openvino for ONNX files and for bundled models on the CPU, otherwise torch",
    )


def require_engine() -> None:
    if not has_torch_stack():
        require_openvino()


def _print_size_note(note: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"note: {note} Set --min-object-size PIXELS to search for smaller ones.", sys.stderr, nolock=True)


def build_predictor(args: argparse.Namespace, batch_size: int | None = None) -> "Predictor":
    with suppress_library_logs():
        with suspend_garbage_collection():
            from mmseg_cod.predict.engines import select_engine
            from mmseg_cod.predict.predictor import Predictor

            if has_torch_stack() and select_engine(args.model, args.engine, args.device, args.encoder) == "torch":
                import mmseg_cod.predict.torch_engine  # noqa: F401

        predictor = Predictor(
            args.model,
            args.threshold,
            args.device,
            args.precision,
            args.encoder,
            args.engine,
            batch_size,
            args.min_object_size,
            args.extra_views,
        )
    predictor.report_size_note = _print_size_note
    return predictor
