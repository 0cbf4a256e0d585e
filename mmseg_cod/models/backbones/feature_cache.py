"""A disk cache of a frozen encoder's features, so that training computes each view of an image once."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from mmengine.logging import print_log
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from mmseg_cod.io.atomic_writes import write_atomically

_RESERVE_BYTES = 10 * 2**30  # left free on the disk, so that checkpoints still fit


class FeatureCache:
    """A file's name is a hash of the input's pixels and of ``encoder_key``, which identifies the encoder.

    A file holds one tensor for each layer, so runs that tap or tune different layers share what they can.
    """

    def __init__(self, directory: str, max_gb: float) -> None:
        self.directory, self.max_bytes = Path(directory).expanduser(), max_gb * 2**30
        self._available_bytes: float | None = None

    @torch.no_grad()
    def get_features(
        self, encoder_key: str, layers: Sequence[int], images: Tensor, compute: Callable[[Tensor], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Return ``compute(images)``, the features after each of ``layers``, in bfloat16."""
        names, entries = [str(layer) for layer in layers], []
        for image in images.split(1):
            digest = hashlib.sha256(f"{encoder_key} {tuple(image.shape)}".encode())
            digest.update(image.permute(0, 2, 3, 1).float().contiguous().cpu().numpy().data)
            path = self.directory / f"{digest.hexdigest()}.safetensors"
            try:
                entry = load_file(path)
            except (FileNotFoundError, SafetensorError):
                entry = {}
            if not entry.keys() >= set(names):
                # Use batch size 1 and the stored dtype, so that a cache miss gives the same values as a hit.
                entry |= {name: tap.bfloat16() for name, tap in zip(names, compute(image), strict=True)}
                self._write_entry(path, entry)
            entries.append(entry)
        return [torch.cat([entry[name].to(images.device) for entry in entries]) for name in names]

    def _write_entry(self, path: Path, entry: dict[str, Tensor]) -> None:
        if self._available_bytes is None:
            self.directory.mkdir(parents=True, exist_ok=True)
            used = sum(file.stat().st_size for file in self.directory.glob("*.safetensors"))
            self._available_bytes = self.max_bytes - used
        if self._available_bytes < 0:
            return
        size = sum(tap.nbytes for tap in entry.values())
        self._available_bytes = (
            min(self._available_bytes, shutil.disk_usage(self.directory).free - _RESERVE_BYTES) - size
        )
        if self._available_bytes < 0:
            message = f"The feature cache {self.directory} is full, so further views are computed each time."
            print_log(message, "current", logging.WARNING)
            return
        with write_atomically(path) as file:
            file.write(save({name: tap.contiguous().cpu() for name, tap in entry.items()}))
