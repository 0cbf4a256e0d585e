"""The lock that prevents concurrent training runs in one work directory."""

import errno
import logging
import os
import socket
import sys
from pathlib import Path
from typing import BinaryIO

from mmengine.logging import print_log

from mmseg_cod.io.errors import CODError

if sys.platform == "win32":
    import msvcrt

    def _lock_file(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock_file(descriptor: int) -> None:
        # Unlike flock, which the filelock package uses, a record lock is not inherited by forked data workers.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def lock_work_directory(work_dir: str | Path) -> BinaryIO:
    """Lock ``work_dir`` until the returned file is closed or the process dies, and verify that it accepts data."""
    path = Path(work_dir, "training_lock")
    file = path.open("a+b", buffering=0)
    try:
        file.seek(0)
        try:
            _lock_file(file.fileno())
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise CODError(
                    f"Another training is running in {work_dir}; {path} names its process. Wait for it, stop it, "
                    "or pass another --work-dir."
                ) from None
            message = f"Cannot lock {path} ({error.strerror}), so a second training there would not be detected."
            print_log(message, logger="current", level=logging.WARNING)
        try:
            file.truncate(0)
            file.write(f"pid {os.getpid()} on {socket.gethostname()}\n".encode())
        except OSError as error:
            raise CODError(f"Cannot write to {work_dir}: {error.strerror}. Pass another --work-dir.") from None
    except BaseException:
        file.close()
        raise
    return file
