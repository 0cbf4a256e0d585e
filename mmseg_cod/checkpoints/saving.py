"""Writing checkpoints atomically, with only primitive values and tensors, and listing a run's checkpoints."""

import io
import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import print_log
from safetensors.torch import save
from torch import Tensor, nn

from mmseg_cod import __version__
from mmseg_cod.checkpoints.stored_state import build_stored_state
from mmseg_cod.checkpoints.tensor_files import is_damaged
from mmseg_cod.io.atomic_writes import write_atomically
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.segmentors.cod_segmentor import CODSegmentor

_NUMBERED_CHECKPOINT = re.compile(r"(epoch|iter)_(\d+)\.pth")


def convert_to_serializable(value: Any) -> Any:
    """Convert ``value`` to types that ``weights_only=True`` loads. Any other object becomes its ``str``."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {convert_to_serializable(key): convert_to_serializable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(convert_to_serializable, value))
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def build_checkpoint(model: nn.Module, cfg: Config, dataset_meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries that inference requires: the model's stored state, and its config as a dict."""
    state = build_stored_state(model) if isinstance(model, CODSegmentor) else model.state_dict()
    meta = {"mmseg_cod_version": __version__, "cfg_dict": cfg.to_dict(), "dataset_meta": dataset_meta}
    return {"meta": meta, "state_dict": state}


def write_checkpoint(path: str | Path, checkpoint: Mapping[str, Any]) -> None:
    """Write ``checkpoint``. A ``.safetensors`` file takes only its state dict and its meta."""
    content = convert_to_serializable(checkpoint)
    if Path(path).suffix == ".safetensors":
        data: bytes | memoryview = save(content["state_dict"], {"meta": json.dumps(content["meta"])})
    else:
        torch.save(content, buffer := io.BytesIO())  # writing directly, torch would hide ENOSPC
        data = buffer.getbuffer()
    with write_atomically(path, durable=True) as file:
        file.write(data)


def find_non_finite_key(state: Mapping[str, Tensor]) -> str | None:
    """The name of a tensor that holds NaN or infinity, if there is one."""
    return next((key for key, t in state.items() if t.is_floating_point() and not t.isfinite().all()), None)


def list_numbered_checkpoints(directory: str | Path, epoch_length: int) -> list[tuple[int, Path]]:
    """(iteration, file) of each ``epoch_N.pth`` and ``iter_N.pth`` in ``directory``, the oldest first."""
    matches = [(_NUMBERED_CHECKPOINT.fullmatch(path.name), path) for path in Path(directory).glob("*.pth")]
    return sorted((int(m[2]) * (epoch_length if m[1] == "epoch" else 1), path) for m, path in matches if m)


def find_latest_checkpoint(work_dir: str | Path, epoch_length: int) -> Path | None:
    """Return the latest intact checkpoint in ``work_dir``, and rename later ones to ``*.damaged``.

    Under their old names, they would count as the newest when old checkpoints are deleted. If none is intact,
    nothing is renamed, and the latest is returned so that loading it reports the error.
    """
    paths = [path for _, path in reversed(list_numbered_checkpoints(work_dir, epoch_length))]
    intact_index = next((index for index, path in enumerate(paths) if not is_damaged(path)), 0)
    for path in paths[:intact_index]:
        new_path = path.replace(f"{path}.damaged")
        print_log(f"{path} is damaged and was renamed to {new_path.name}.", logger="current", level=logging.WARNING)
    return paths[intact_index] if paths else None


def reject_existing_checkpoints(directory: str | Path) -> None:
    """Raise ``CODError`` if ``directory`` contains the checkpoints of an earlier run."""
    existing_paths = [path for _, path in list_numbered_checkpoints(directory, 1)] + list(
        Path(directory).glob("best*.pth")
    )
    if existing_paths:
        raise CODError(
            f"{directory} already holds checkpoints, such as {existing_paths[-1].name}. Resume with --resume, "
            "or train from scratch in another --work-dir."
        )
