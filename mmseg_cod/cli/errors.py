"""Reporting a user error as a message and an exit code, without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mmseg_cod.io.errors import INSTALL_HINTS, CODError


def _find_user_message(error: BaseException | None) -> str | None:
    """Search the exception chain for a user error, which MMEngine's builders wrap, and return its message."""
    message = None
    while error is not None:
        if isinstance(error, CODError):
            # A data-loading worker re-raises with its traceback in front of the message.
            return str(error).rpartition("CODError: ")[2].strip()
        if isinstance(error, ModuleNotFoundError) and error.name in INSTALL_HINTS:
            return INSTALL_HINTS[error.name]
        if isinstance(error, OSError) and error.strerror and message is None:
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        error = error.__cause__ or error.__context__
    return message


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with a one-line message and no traceback if the block raises a user error."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        message = _find_user_message(error)
        if message is None:
            raise
        sys.exit(f"error: {message}")
