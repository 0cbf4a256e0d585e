"""The choice of an engine for a model and a device."""

import os
import sys
from pathlib import Path

from mmseg_cod.checkpoints.bundled import is_bundled_model, resolve_model_path
from mmseg_cod.io.errors import CODError, require_stack
from mmseg_cod.predict.choices import ENGINES, PRECISIONS
from mmseg_cod.predict.engine_interface import LoadedModel
from mmseg_cod.predict.requirements import has_openvino, has_torch_stack, require_openvino

_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")  # NVIDIA, AMD, WSL, Jetson


def _has_torch_gpu() -> bool:
    """Importing torch takes seconds, so it is skipped on Linux if no GPU driver is loaded."""
    if not has_torch_stack() or (sys.platform == "linux" and not any(map(os.path.exists, _GPU_DEVICE_FILES))):
        return False
    import torch

    return torch.cuda.is_available()


def select_engine(model: str | Path, engine: str, device: str | None, encoder: str | Path | None) -> str:
    """Resolve ``engine="auto"``."""
    if engine != "auto":
        return engine
    if Path(model).suffix == ".onnx":
        return "openvino"
    is_encoder_supported = encoder is None or Path(encoder).suffix == ".safetensors"
    if not is_bundled_model(model) or device not in (None, "cpu") or not is_encoder_supported:
        return "torch"
    if (device is None and _has_torch_gpu()) or (has_torch_stack() and not has_openvino()):
        return "torch"
    return "openvino"


def load_engine(
    model: str | Path, engine: str, device: str | None, precision: str, encoder: str | Path | None
) -> LoadedModel:
    """Load ``model`` into an engine. The arguments are those of ``Predictor``."""
    for name, value, choices in (("engine", engine, ENGINES), ("precision", precision, PRECISIONS)):
        if value not in choices:
            raise CODError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")
    path, device = resolve_model_path(model), None if device is None else str(device)
    if select_engine(model, engine, device, encoder) == "torch":
        if path.suffix == ".onnx":
            raise CODError(f"{model} is an ONNX file, which the torch engine cannot run. Use its checkpoint.")
        require_stack()
        from mmseg_cod.predict.torch_engine import load_checkpoint

        return load_checkpoint(model, device, precision, encoder)

    if device not in (None, "cpu"):
        raise CODError(f"OpenVINO runs {model} on the CPU only. For device {device!r}, use a checkpoint with torch.")
    if path.suffix != ".onnx" and not is_bundled_model(model):
        raise CODError(f"{model} is a checkpoint, which OpenVINO cannot run. Convert it with `mmseg-cod export`.")
    require_openvino()
    from mmseg_cod.predict.openvino_engine import load_bundled_graph, load_exported_graph

    if path.suffix == ".onnx":
        return load_exported_graph(path, precision)
    return load_bundled_graph(path, precision, encoder)
