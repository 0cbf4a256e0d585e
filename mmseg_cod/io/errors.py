"""The exception for user errors, and the checks for optional dependencies."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

_STACK_HINT = (
    "Training, checkpoints, GPUs, `--save attention` and `export` require torch and MMSegmentation, which are not "
    'installed. In the mmseg_cod checkout, run `pip install ".[onedl]"` in a new virtual environment, or '
    '`pip install ".[openmmlab]"` beside an existing OpenMMLab stack. '
    "ONNX export also requires the `export` extra, which has no build for Python 3.15."
)
_EXTRA_HINT = 'This command needs more packages. In the mmseg_cod checkout, run `pip install ".[{}]"`.'
INSTALL_HINTS = {
    **dict.fromkeys(["mmengine", "mmcv", "mmseg", "mmpretrain"], _STACK_HINT),
    **dict.fromkeys(["torch", "timm"], _EXTRA_HINT.format("torch")),
    "cv2": _EXTRA_HINT.format("score"),
    **dict.fromkeys(["onnx", "onnxruntime", "onnxscript"], _EXTRA_HINT.format("export")),
    **dict.fromkeys(["flask", "waitress"], _EXTRA_HINT.format("serve")),
}
# The allocation failures of torch (CPU, CUDA, MPS), OpenCV and C++ share no exception type.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|Insufficient memory|bad_alloc")


class CODError(Exception):
    """An error in the user's input or environment. The message names the file, the cause and the fix."""


def raise_errors(errors: Sequence[str], hint: str = "`mmseg-cod check` lists them all.") -> None:
    """Raise one ``CODError`` that lists the first five of ``errors``, if there are any."""
    max_count = 5
    if len(errors) > max_count:
        errors = [*errors[:max_count], f"... and {len(errors) - max_count} more. {hint}".strip()]
    if errors:
        raise CODError("\n".join(errors))


def require_modules(*modules: str) -> None:
    """Raise ``CODError`` with an install hint if one of ``modules`` (``INSTALL_HINTS`` keys) is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise CODError(INSTALL_HINTS[module])


def require_stack() -> None:
    require_modules("mmengine", "mmcv", "mmseg", "mmpretrain", "timm")


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, CODError | OSError):  # their messages contain file names
        return False
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
