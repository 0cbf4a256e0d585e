"""The ``mmseg-cod`` command. Each sub-command is a module with ``add_arguments`` and ``run``."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from mmseg_cod import __version__
from mmseg_cod.cli.errors import exit_on_user_error
from mmseg_cod.cli.process import set_up_process
from mmseg_cod.cli.user_modules import import_user_modules

COMMANDS = {
    "predict": "find camouflaged objects in images, directories and videos",
    "score": "score saved maps against masks",
    "report": "build tables, curves and an HTML page from score files",
    "check": "validate a dataset",
    "finetune": "adapt a model to your own labelled images",
    "export": "write a model as ONNX",
    "serve": "try a model in the browser",
    "models": "list the bundled models",
    "train": "train a config",
    "test": "score a checkpoint on every test set",
    "configs": "list the packaged configs",
    "profile": "measure a model's parameters, operations, speed and memory",
}


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Unwind the stack, so that staged outputs are deleted."""
    sys.exit(128 + signal_number)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="mmseg-cod", description="Camouflaged object detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv and argv[0] == name:
            module = import_module(f"mmseg_cod.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    set_up_process()
    signal.signal(signal.SIGTERM, _exit_on_signal)
    with exit_on_user_error():
        import_user_modules(getattr(args, "imports", ()))
        return args.run(args)
