"""Reading files of tensors without running any code that they hold."""

import errno
import json
import pickle
import shlex
import tarfile
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import SafetensorError, safe_open

from mmseg_cod.checkpoints.restricted_pickle import DiscardedObject, UnsafeContentError, read_legacy_file, read_zip_file
from mmseg_cod.io.errors import CODError, is_out_of_memory

_PARSE_ERRORS = (
    *(SafetensorError, pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile, RuntimeError, EOFError, OSError),
    *(ValueError, LookupError, TypeError, AttributeError),
)
_CONVERSION_SCRIPT = (
    "import sys, torch; c = torch.load(sys.argv[1], 'cpu', weights_only=False); "
    "c = c if isinstance(c, dict) else c.state_dict(); "
    "torch.save(c.get('state_dict', c.get('model', c)), sys.argv[2])"
)


class DamagedFileError(CODError):
    """A file is truncated or corrupt, as opposed to absent, unreadable or unsafe."""


def _format_conversion_hint(path: Path) -> str:
    arguments = shlex.join([str(path), str(path.with_name(f"{path.stem}-converted.pth"))])
    return f'If you trust it, convert it with:\n  python -c "{_CONVERSION_SCRIPT}" {arguments}'


def read_tensor_file(path: str | Path) -> dict[str, Any]:
    """Read a ``.safetensors`` or ``torch.save`` file onto the CPU, as ``{"state_dict": ..., "meta": ...}``.

    Other entries of a training checkpoint (optimizer, schedulers) are kept beside those two.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise CODError(f"{path} is not a file. Check the path of the weights or the checkpoint.")
    with path.open("rb") as file:
        try:
            content = _read_safetensors(path) if path.suffix == ".safetensors" else _read_torch_file(path, file)
        except UnsafeContentError as error:
            raise CODError(
                f"{path} holds more than tensors and primitive values, and loading it could run code. "
                + _format_conversion_hint(path)
            ) from error
        except _PARSE_ERRORS as error:
            # EINVAL is the result of seeking to a corrupt offset.
            if is_out_of_memory(error) or (isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)):
                raise
            raise DamagedFileError(
                f"{path} is damaged or is not a file of weights. Download or copy it again."
            ) from error

    if isinstance(content, dict):
        key = next((key for key in ("state_dict", "model") if isinstance(content.get(key), dict)), None)
        if key is not None and any(isinstance(value, DiscardedObject) for value in content[key].values()):
            raise CODError(f"{path} holds its weights as NumPy arrays. Convert them with torch.from_numpy.")
        if key is not None:
            return {"meta": {}, **content, "state_dict": content[key]}
        if any(isinstance(value, torch.Tensor) for value in content.values()):
            return {"meta": {}, "state_dict": content}
    raise CODError(f"{path} holds no state dict. Pass a checkpoint or a file of weights.")


def _read_safetensors(path: Path) -> dict[str, Any]:
    with safe_open(path, framework="pt") as file:
        meta = json.loads((file.metadata() or {}).get("meta", "{}"))
        return {"meta": meta, "state_dict": {key: file.get_tensor(key) for key in file.keys()}}  # noqa: SIM118


def is_damaged(path: Path) -> bool:
    """Return whether ``read_tensor_file`` finds ``path`` damaged. Its other errors propagate."""
    try:
        read_tensor_file(path)
    except DamagedFileError:
        return True
    return False


def _read_torch_file(path: Path, file: BinaryIO) -> Any:
    signature = file.read(4)
    file.seek(0)
    if signature.startswith(pickle.PROTO):
        return read_legacy_file(file)
    if signature == b"PK\x03\x04":
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            return read_zip_file(file)
    # torch's oldest format, a tar file, bypasses `weights_only` before 2.6 (CVE-2025-32434).
    with tarfile.open(fileobj=file, mode="r:") as archive:
        archive.getmember("storages")
    raise CODError(f"{path} is in torch's early tar format, which has no safe loader. {_format_conversion_hint(path)}")
