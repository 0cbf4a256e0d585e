"""``mmseg-cod serve``"""

import argparse
import signal
from typing import TYPE_CHECKING

from mmseg_cod.cli.model_arguments import add_predictor_arguments, build_predictor, require_engine
from mmseg_cod.io.errors import require_modules

if TYPE_CHECKING:
    from mmseg_cod.predict.predictor import Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine only. The page has no login")
    parser.add_argument("--port", type=int, default=7860, help="default: %(default)s")
    add_predictor_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require_engine()
    require_modules("flask", "waitress")
    from mmseg_cod.predict.web_ui.server import open_listener, serve_page

    def load_bundled_predictor(name: str) -> "Predictor":
        # --encoder belongs to --model.
        return build_predictor(argparse.Namespace(**vars(args) | {"model": name, "encoder": None}))

    # Closing the terminal sends SIGHUP, which must also delete the uploads. `nohup` sets it to SIG_IGN.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with open_listener(args.host, args.port) as listener:  # fails before the slow model load
        serve_page(listener, args.host, args.model, build_predictor(args), load_bundled_predictor)
    return 0
