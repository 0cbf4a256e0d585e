"""Process-wide settings for the tools and ``mmseg-cod``. The library never applies them."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


def set_up_process() -> None:
    """Call before torch is imported."""
    # Huge pages for large tensors. On a CPU, faulting in 4 KB pages can cost as much as the arithmetic.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # torch's profiler otherwise logs an error if there is no GPU
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; the readers check MAX_PIXELS
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # invalid EXIF data, which the readers ignore
    warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformable")  # mmcv.ops is unused
    warnings.filterwarnings("ignore", "``build_loss`` would be deprecated")  # MMSegmentation's own heads call it


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Import large libraries in this block. Their objects live until exit, so the collector can skip them."""
    gc.disable()
    try:
        with redirect_stdout(io.StringIO()):  # the forks print "Could not import OneDL"
            yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # nanobind reports each object that survives finalization as a leak
        gc.enable()


@contextmanager
def suppress_library_logs() -> Iterator[None]:
    """Suppress INFO records in this block, and send warnings and prints to stderr.

    An ``MMLogger`` that is created in the block keeps writing to stderr.
    """
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # it warns of each retry; a failed download raises CODError
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    previous_level = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logging.disable(previous_level)
