"""Downloading pretrained weights, and loading them with a check that no tensor is missing."""

import glob
import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from filelock import FileLock
from mmengine.logging import print_log
from torch import Tensor, nn

from mmseg_cod.checkpoints.hub import HUB_PREFIX, fetch_hub_weights, hash_arrays, translate_download_errors
from mmseg_cod.checkpoints.tensor_files import is_damaged, read_tensor_file
from mmseg_cod.io.errors import CODError

StateDict = dict[str, Tensor]


def is_remote(source: str) -> bool:
    return source.startswith((HUB_PREFIX, "http://", "https://"))


def _is_cached(path: Path) -> bool:
    return path.is_file() and not is_damaged(path)


def _download_file(source: str) -> Path:
    # Prefix a hash of the URL, because different URLs can end in the same file name.
    name = f"{hashlib.sha256(source.encode()).hexdigest()[:8]}-{Path(urlparse(source).path).name}"
    path = Path(torch.hub.get_dir(), "checkpoints", name)
    if _is_cached(path):  # without a lock, so that a read-only cache works
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):  # one rank downloads, and the others wait for it
        if not _is_cached(path):
            for stale_temp_file in path.parent.glob(f"{glob.escape(name)}.*.partial"):
                stale_temp_file.unlink()
            torch.hub.download_url_to_file(source, str(path))  # it treats a closed connection as EOF
            if is_damaged(path):
                path.unlink()
                raise ConnectionError("the response is truncated or is not a file of weights")
    return path


def fetch_weights(source: str) -> Path:
    """The local file for ``hf-hub:OWNER/NAME``, a URL or a path. Downloads happen once."""
    if not is_remote(source):
        return Path(source)
    if source.startswith(HUB_PREFIX):
        return fetch_hub_weights(source)
    with translate_download_errors(source):
        return _download_file(source)


def rename_keys(state: Mapping[str, Tensor], rules: Sequence[tuple[str, str]]) -> StateDict:
    """Apply each (pattern, replacement) to every key, in order."""
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed


def select_submodule_state(state: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries below ``prefix``, which may lack its final dot, with ``prefix`` removed from their keys."""
    prefix = prefix.rstrip(".") + "."
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}


def describe_mismatch(state: Mapping[str, Tensor], expected_state: Mapping[str, Tensor]) -> str | None:
    """Describe the tensors of ``expected_state`` that ``state`` lacks or has in another shape, or return None."""
    errors = [
        f"{key} is missing"
        if key not in state
        else f"{key} has shape {tuple(state[key].shape)}, not {tuple(tensor.shape)}"
        for key, tensor in expected_state.items()
        if not key.endswith("num_batches_tracked") and (key not in state or state[key].shape != tensor.shape)
    ]
    if not errors:
        return None
    return "; ".join(errors[:2]) + (f"; and {len(errors) - 2} more" if len(errors) > 2 else "")


def compute_checksum(state: Mapping[str, Tensor]) -> str:
    """SHA-256 of the names and float32 values, so the same weights agree in any file format."""
    return hash_arrays((key, state[key].detach().float().contiguous().cpu().numpy()) for key in sorted(state))


def load_pretrained(
    model: nn.Module, source: str, rules: Sequence[tuple[str, str]], keys: Sequence[str] | None = None
) -> StateDict:
    """Copy ``keys`` (default: all) from ``source`` into ``model`` and return them. Extra tensors are ignored."""
    state = rename_keys(read_tensor_file(fetch_weights(source))["state_dict"], [(r"^module\.", ""), *rules])
    model_state = model.state_dict()
    keys = [key for key in (model_state if keys is None else keys) if not key.endswith("num_batches_tracked")]
    if mismatch := describe_mismatch(state, {key: model_state[key] for key in keys}):
        raise CODError(
            f"{source} does not match {type(model).__name__}: {mismatch}. Set `weights` to a file of this architecture."
        )
    for key in keys:
        model_state[key].copy_(state[key])
    print_log(f"Pretrained weights: loaded {len(keys)}/{len(keys)} tensors from {source}", logger="current")
    return {key: state[key] for key in keys}
