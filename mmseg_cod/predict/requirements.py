"""Which engines are installed. This module imports only the standard library."""

from importlib.util import find_spec

from mmseg_cod.io.errors import CODError


def has_torch_stack() -> bool:
    return all(map(find_spec, ("torch", "timm", "mmseg", "mmpretrain")))


def has_openvino() -> bool:
    return find_spec("openvino") is not None


def require_openvino() -> None:
    if not has_openvino():
        extra = "openvino" if has_torch_stack() else "predict"
        raise CODError(f'OpenVINO is not installed. In the mmseg_cod checkout, run `pip install ".[{extra}]"`.')
