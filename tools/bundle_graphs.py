"""Regenerate the graphs with which OpenVINO runs the bundled models. Run this after replacing or adding a model."""

import argparse

from mmseg_cod.checkpoints.bundled import get_graph_path, list_bundled_models, resolve_model_path
from mmseg_cod.cli.errors import exit_on_user_error
from mmseg_cod.cli.process import set_up_process, suppress_library_logs, suspend_garbage_collection
from mmseg_cod.io.errors import require_modules, require_stack
from mmseg_cod.predict.requirements import require_openvino


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: each model whose graph is absent or stale")
    args, models = parser.parse_args(), list_bundled_models()
    if unknown_names := set(args.names) - set(models):
        parser.error(f"models.json has no entry for {', '.join(sorted(unknown_names))}")
    set_up_process()
    with exit_on_user_error():
        require_stack()
        require_openvino()
        require_modules("onnx", "onnxruntime", "onnxscript")
        with suspend_garbage_collection():
            from mmseg_cod.export.bundled_graph import write_bundled_graph

        for name in args.names or [name for name in models if not get_graph_path(resolve_model_path(name)).is_file()]:
            with suppress_library_logs():
                path, difference = write_bundled_graph(name)
            print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB), which is within {difference:.1e} of torch.")


if __name__ == "__main__":
    main()
