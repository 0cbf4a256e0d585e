"""Keeping other websites from using the server or reading its results."""

import ipaddress
import socket
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request

_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # no image remains in the browser's disk cache
}


def _is_trusted_host(host_header: str, trusted_names: set[str]) -> bool:
    """DNS rebinding requires a domain name, so every IP address is trusted."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        if name not in trusted_names:
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def add_request_guards(app: Flask, host: str) -> None:
    """Reject requests with a foreign ``Host`` or ``Origin`` header. ``host`` is the value of ``--host``."""
    trusted_names = {"localhost", host.lower(), socket.gethostname().lower()} - {""}

    @app.before_request
    def reject_foreign_request() -> None:
        if not _is_trusted_host(request.host, trusted_names):
            abort(403, "The Host header is not trusted. Open the page by IP address, or pass its name as --host.")
        if request.origin is not None and request.origin.partition("://")[2] != request.host:
            abort(403, "The Origin header is not this server's. Requests from other websites are rejected.")

    @app.after_request
    def add_response_headers(response: Response) -> Response:
        response.headers.update(_RESPONSE_HEADERS)
        return response
