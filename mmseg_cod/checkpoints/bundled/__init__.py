"""The bundled models: ``models.json``, and each model's trained tensors and graph without weights."""

import hashlib
import json
from pathlib import Path
from typing import Any

from mmseg_cod.io.errors import CODError

_DIRECTORY = Path(__file__).parent


def list_bundled_models() -> dict[str, dict[str, Any]]:
    return json.loads((_DIRECTORY / "models.json").read_bytes())


def is_bundled_model(model: str | Path) -> bool:
    return isinstance(model, str) and model in list_bundled_models()


def resolve_model_path(model: str | Path) -> Path:
    """Return the checkpoint of a bundled model's name, or the path of an existing file."""
    if is_bundled_model(model):
        return _DIRECTORY / f"{model}.safetensors"
    if not Path(model).expanduser().is_file():
        raise CODError(
            f"{model} is neither a checkpoint file nor a bundled model ({', '.join(list_bundled_models())}). "
            "Check the path."
        )
    return Path(model).expanduser()


def get_graph_path(checkpoint_path: Path) -> Path:
    """The graph's name contains a hash of its checkpoint, so a replaced checkpoint never runs a stale graph."""
    digest = hashlib.sha256(checkpoint_path.read_bytes()).hexdigest()
    return checkpoint_path.with_name(f"{checkpoint_path.stem}.{digest[:12]}.onnx")
