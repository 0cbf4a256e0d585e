"""``mmseg-cod profile``: the cost columns of a paper's table."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmseg_cod.checkpoints.bundled import is_bundled_model
from mmseg_cod.cli.config_names import CONFIG_SUFFIXES, resolve_config
from mmseg_cod.cli.launch import add_config_options, load_config, replace_entries
from mmseg_cod.cli.model_arguments import add_device_arguments, add_loading_arguments
from mmseg_cod.cli.options import parse_positive_int
from mmseg_cod.cli.process import suppress_library_logs, suspend_garbage_collection
from mmseg_cod.io.errors import CODError, require_stack
from mmseg_cod.io.outputs import check_outputs, write_output
from mmseg_cod.io.text import format_table

if TYPE_CHECKING:
    from mmseg.models.segmentors import EncoderDecoder

PROFILE_FORMAT = "mmseg-cod-profile"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG|MODEL", help="a config, a checkpoint or a bundled model")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the measurements, for `mmseg-cod report`")
    parser.add_argument("--name", help="the method's name, as in its score file (default: the file's stem)")
    parser.add_argument(
        "--size", type=parse_positive_int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="default: the model's test size"
    )
    parser.add_argument("--batch-size", type=parse_positive_int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--seconds", type=float, default=3, help="minimum duration of the timing (default: 3)")
    add_device_arguments(parser)
    add_loading_arguments(parser)
    add_config_options(parser)


def _is_config(name: str) -> bool:
    if is_bundled_model(name):
        return False
    suffix = Path(name).suffix
    return suffix in CONFIG_SUFFIXES or not (suffix or Path(name).is_file())


def _build_untrained_model(args: argparse.Namespace) -> tuple["EncoderDecoder", list[dict[str, Any]]]:
    """Build the config's model with random weights, which have the same cost and need no download."""
    from mmseg_cod.checkpoints.loading import build_segmentor, select_inference_config

    cfg = select_inference_config(load_config(args).to_dict())
    if cfg is None:
        raise CODError(f"{args.config} has no test pipeline. Define test_pipeline or test_dataloader in it.")
    backbone = cfg["model"].get("backbone", {})
    replace_entries(backbone, "weights", None)
    if str(backbone.get("type")).endswith("TIMMBackbone"):
        backbone["pretrained"] = False
    return build_segmentor(cfg["model"], args.config).eval(), cfg["test_pipeline"]


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return "x".join(map(str, value))
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def run(args: argparse.Namespace) -> int:
    require_stack()
    if is_config := _is_config(args.config):
        resolve_config(args.config)  # fails before the slow imports
    elif args.cfg_options or args.config.endswith(".onnx"):
        raise CODError(f"{args.config}: profile takes a config, or a checkpoint without --cfg-options.")
    if args.size and min(args.size) < 32:
        raise CODError(f"The sides of --size must be at least 32, not {args.size[0]} and {args.size[1]}.")
    check_outputs([args.json] if args.json else [], "--json")
    with suppress_library_logs():
        with suspend_garbage_collection():
            from mmseg_cod.checkpoints.loading import load_model
            from mmseg_cod.export.profiling import profile_model
            from mmseg_cod.predict.torch_engine import resolve_device

        device, size = resolve_device(args.device), args.size and tuple(args.size)
        model, pipeline = _build_untrained_model(args) if is_config else load_model(args.config, args.encoder)
        measurements = profile_model(model.to(device), pipeline, size, args.precision, args.batch_size, args.seconds)
    result = {"name": args.name or Path(args.config).stem, **measurements}
    print(format_table([[key, _format_value(value)] for key, value in result.items()], label_count=2))
    if args.json:
        write_output(args.json, json.dumps({"format": PROFILE_FORMAT, **result}).encode() + b"\n")
    return 0
