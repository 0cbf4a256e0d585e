"""The HTTP server, and the lifetime of the upload directory."""

import logging
import socket
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import waitress
from flask import Flask

from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.predictor import Predictor
from mmseg_cod.predict.web_ui.app import MAX_UPLOAD_BYTES, build_app
from mmseg_cod.predict.web_ui.storage import UploadStorage

_MAX_STORAGE_BYTES = 4_000_000_000
_THREAD_COUNT = 12  # a page has up to four concurrent requests, and most of them wait for a lock


def open_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0].rstrip(".")
        raise CODError(f"Cannot listen on {host}:{port}: {reason}. Choose another --port or --host.") from None


def create_server(app: Flask, listener: socket.socket) -> Any:
    logging.getLogger("waitress").setLevel(logging.ERROR)  # it warns of queued and cancelled requests
    return waitress.create_server(
        app,
        sockets=[listener],
        threads=_THREAD_COUNT,
        max_request_body_size=MAX_UPLOAD_BYTES + 1,
        channel_request_lookahead=1,  # enables waitress.client_disconnected
    )


def serve_page(
    listener: socket.socket, host: str, model: str, predictor: Predictor, load_predictor: Callable[[str], Predictor]
) -> None:
    """Serve until ``KeyboardInterrupt`` or ``SystemExit``, then delete the uploads. See `build_app` for arguments."""
    with TemporaryDirectory(prefix="mmseg-cod-", ignore_cleanup_errors=True) as directory:
        app = build_app(UploadStorage(Path(directory), _MAX_STORAGE_BYTES), host, model, predictor, load_predictor)
        server = create_server(app, listener)
        url_host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        print(f"Open http://{url_host}:{listener.getsockname()[1]} in a browser. Ctrl+C stops the server.", flush=True)
        server.run()
