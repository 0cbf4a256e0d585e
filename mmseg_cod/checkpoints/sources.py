"""Reading a checkpoint by path, URL or bundled name, also from MMEngine's own loader."""

from pathlib import Path
from typing import Any

from mmengine.runner import CheckpointLoader

from mmseg_cod.checkpoints.bundled import resolve_model_path
from mmseg_cod.checkpoints.pretrained import fetch_weights, is_remote
from mmseg_cod.checkpoints.stored_state import RECORD_KEY, read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file

SCHEME = "mmseg-cod://"


def resolve_checkpoint(source: str) -> Path:
    source = str(source).removeprefix(SCHEME)
    return fetch_weights(source) if is_remote(source) else resolve_model_path(source)


def read_checkpoint(source: str) -> dict[str, Any]:
    """Read ``source`` onto the CPU, without running code from it."""
    return read_tensor_file(resolve_checkpoint(source))


def _read_for_mmengine(source: str, map_location: Any = None) -> dict[str, Any]:
    """Omit the config text, which ``MMSegInferencer`` and ``Runner.resume`` would run as Python."""
    checkpoint = read_checkpoint(source)
    checkpoint["meta"] = {key: value for key, value in checkpoint["meta"].items() if key not in ("cfg", "config")}
    checkpoint.pop("message_hub", None)
    if not any(read_record(checkpoint["state_dict"])[key] for key in ("wiring", "omitted")):
        checkpoint["state_dict"].pop(RECORD_KEY, None)  # a stock segmentor would report it as an unexpected key
    return checkpoint


CheckpointLoader.register_scheme(SCHEME, _read_for_mmengine)
