"""``mmseg-cod export``"""

import argparse

from mmseg_cod.cli.model_arguments import add_model_arguments
from mmseg_cod.cli.process import suppress_library_logs, suspend_garbage_collection
from mmseg_cod.io.errors import require_modules, require_stack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--out", required=True, metavar="FILE.onnx")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="default: the model's test size")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require_stack()
    require_modules("onnx", "onnxruntime", "onnxscript")
    with suppress_library_logs():
        with suspend_garbage_collection():
            from mmseg_cod.export.onnx_graph import export_onnx

        result = export_onnx(args.model, args.out, args.size and tuple(args.size), args.encoder)
    height, width = result.size
    print(
        f"Wrote {args.out}: image (1, 3, {height}, {width}) float32 RGB in 0-255 -> "
        f"probability (1, 1, {height}, {width}). ONNX Runtime is within {result.max_difference:.1e} of torch, "
        f"on an image that the model marks as {result.foreground_fraction:.0%} foreground."
    )
    if result.settings.views.flip or result.settings.views.crop_size:
        print("The graph computes one view. `mmseg-cod predict` adds the flip and the windows from its metadata.")
    if not result.runs_in_openvino:
        print("warning: OpenVINO rejects this graph. Run it in ONNX Runtime, and give `predict` the checkpoint.")
    return 0
