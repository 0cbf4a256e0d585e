"""The base class of modules whose frozen pretrained tensors a checkpoint omits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mmseg_cod.checkpoints.pretrained import compute_checksum, describe_mismatch, is_remote, load_pretrained


class PretrainedModule(nn.Module):
    """A module that loads its pretrained tensors on first use, so that a complete checkpoint needs no download.

    ``state_dict``, copying, pickling and loading an incomplete state dict all trigger the load. A subclass also calls
    ``load_pretrained_weights`` before it computes.
    """

    KEY_RULES: Sequence[tuple[str, str]] = ()  # for ``rename_keys``, from the published names

    weights: str | None
    pretrained_keys: list[str]
    frozen_keys: list[str]
    checksum: str | None = None  # of the frozen tensors, while they are those of ``weights``
    _is_load_pending = False

    def set_pretrained_source(self, weights: str | None, pretrained_keys: list[str]) -> None:
        """Declare that ``weights`` holds ``pretrained_keys``. Call this after freezing. None keeps the tensors."""
        self.weights = weights if weights is None or is_remote(weights) else str(Path(weights).expanduser().absolute())
        trainable_keys = {name for name, parameter in self.named_parameters() if parameter.requires_grad}
        self.pretrained_keys = pretrained_keys
        self.frozen_keys = [key for key in pretrained_keys if key not in trainable_keys]
        self._is_load_pending = weights is not None

    @contextmanager
    def suspend_loading(self) -> Iterator[None]:
        """Within this context, ``state_dict`` gives the names and shapes without a download."""
        is_load_pending, self._is_load_pending = self._is_load_pending, False
        try:
            yield
        finally:
            self._is_load_pending = is_load_pending

    def load_pretrained_weights(self) -> None:
        """Load ``weights``, unless the module already has them or has loaded a complete state dict."""
        if self._is_load_pending and self.weights is not None:
            with self.suspend_loading():
                loaded = load_pretrained(self, self.weights, self.KEY_RULES, self.pretrained_keys)
            self.checksum = compute_checksum({key: loaded[key] for key in self.frozen_keys})
            self._is_load_pending = False

    def __getstate__(self) -> dict[str, Any]:
        self.load_pretrained_weights()  # a later load would overwrite the copy's own values, such as an EMA
        return super().__getstate__()

    def _save_to_state_dict(self, *args: Any) -> None:
        self.load_pretrained_weights()
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        with self.suspend_loading():
            module_state = self.state_dict()  # shares the parameters' storage, so it reflects the load below
        if describe_mismatch(state_dict, {prefix + key: module_state[key] for key in self.pretrained_keys}):
            self.load_pretrained_weights()
        self._is_load_pending = False
        if any(prefix + key in state_dict for key in self.frozen_keys):
            self.checksum = None
        elif self.checksum is not None:
            state_dict.update({prefix + key: module_state[key] for key in self.frozen_keys})
        super()._load_from_state_dict(state_dict, prefix, *args)
