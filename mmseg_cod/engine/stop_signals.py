"""Deferring SIGTERM and SIGINT until training has saved a checkpoint."""

import os
import signal
import threading
from contextlib import suppress
from typing import Any

from mmseg_cod.engine.data_loader import STOP_SIGNALS


class StopSignalHandler:
    """Record a stop signal in ``signal_number``, which is 0 until one arrives.

    SIGTERM may repeat, since Slurm and torchrun each send one. After SIGINT the previous handlers apply again, so a
    second Ctrl-C exits immediately. That includes the handler of SIGTERM, which is how torchrun forwards it.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._previous_handlers: dict[int, Any] = {}

    def install(self) -> None:
        self.signal_number = 0
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {number: signal.signal(number, self._record_signal) for number in STOP_SIGNALS}

    def uninstall(self) -> None:
        while self._previous_handlers:
            number, handler = self._previous_handlers.popitem()
            signal.signal(number, handler or signal.SIG_DFL)

    def _record_signal(self, signal_number: int, _frame: Any) -> None:
        self.signal_number = signal_number
        if signal_number == signal.SIGINT:
            self.uninstall()
            with suppress(OSError):  # Ctrl-C also ends the reader of a pipeline, such as tee
                # Buffered streams are not reentrant, so a signal handler cannot log.
                os.write(2, b"\nSaving after the current step or validation. Press Ctrl-C again to exit now.\n")
