"""Reading, without running code, the files of ``torch.save`` that ``weights_only=True`` rejects.

These are the checkpoints of MMEngine's runner, whose logs are NumPy arrays in objects, and the non-zip format that was
the default before torch 1.6.
"""

import os
import pickle
import zipfile
from collections import Counter, OrderedDict
from typing import IO, Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_DISCARDED_GLOBALS = {
    ("mmengine.logging.history_buffer", "HistoryBuffer"),
    ("builtins", "getattr"),  # a HistoryBuffer refers to its own methods
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy.core.multiarray", "_reconstruct"),
}


class DiscardedObject:
    """The placeholder for an object of ``_DISCARDED_GLOBALS``."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        pass


class UnsafeContentError(Exception):
    """A pickle refers to an object that a state dict does not need."""


class _StateDictUnpickler(pickle.Unpickler):
    """Builds tensors as bounds-checked views of ``storages``, whose bytes the caller reads afterwards."""

    def __init__(self, file: BinaryIO, stream: IO[bytes] | None = None) -> None:
        """``stream`` is the pickle, if ``file`` is an archive."""
        super().__init__(stream or file, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self._unallocated_bytes = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        # Each function is a new object, since a pickle can set the attributes of what it receives.
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: Tensor.as_strided(storage[offset:], shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        module = {"__builtin__": "builtins", "numpy._core.multiarray": "numpy.core.multiarray"}.get(module, module)
        if (module, name) in _DISCARDED_GLOBALS:
            return type(name, (DiscardedObject,), {})
        if (module, name) == ("numpy.core.multiarray", "scalar"):
            return lambda dtype, data: np.frombuffer(data, str(dtype.args[0])).item()
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _encoding: str.encode(text, "latin1")
        if (module, name) == ("builtins", "bytes"):  # and empty bytes
            return lambda: b""
        if (module, name) == ("collections", "Counter"):  # the milestones of a scheduler
            return lambda counts: Counter(counts)
        if (module, name) == ("mmengine.config.config", "ConfigDict"):
            return dict
        raise UnsafeContentError(f"{module}.{name}")

    def persistent_load(self, persistent_id: Any) -> Tensor:
        _, dtype, key, _device, element_count = persistent_id[:5]
        view = persistent_id[5] if len(persistent_id) > 5 else None  # the zip format has none
        if key not in self.storages:
            self._unallocated_bytes -= element_count * torch.empty(0, dtype=dtype).element_size()
            if self._unallocated_bytes < 0:
                raise EOFError("The storages are larger than the file.")
            self.storages[key] = torch.zeros(element_count, dtype=dtype)
        return self.storages[key][0 if view is None else view[1] :]


def read_zip_file(file: BinaryIO) -> Any:
    """Return the content of an archive with ``data.pkl`` and one member for each storage, on the CPU."""
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as stream:
            unpickler = _StateDictUnpickler(file, stream)
            content = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.view(torch.uint8).numpy()[:] = np.frombuffer(archive.read(f"{root}/data/{key}"), np.uint8)
    return content


def read_legacy_file(file: BinaryIO) -> Any:
    """Return the content of a non-zip file, on the CPU.

    It is five pickles (magic number, version, system information, content, storage keys), then each storage as its
    int64 element count and its little-endian bytes.
    """
    if _StateDictUnpickler(file).load() != _MAGIC_NUMBER:
        raise ValueError("The file does not start with torch's magic number.")
    for _ in ("version", "system information"):
        _StateDictUnpickler(file).load()
    unpickler = _StateDictUnpickler(file)
    content = unpickler.load()
    for key in _StateDictUnpickler(file).load():
        storage = unpickler.storages.pop(key)
        buffer = storage.view(torch.uint8).numpy()
        element_count = int.from_bytes(file.read(8), "little")
        if element_count != len(storage) or file.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
            raise EOFError(f"Storage {key} is truncated.")
    if unpickler.storages:
        raise EOFError("The file lacks the bytes of a storage.")
    return content
