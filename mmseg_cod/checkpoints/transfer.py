"""Loading a state into any segmentor: strictly, or as far as it fits to initialize a training run."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from mmengine.logging import print_log
from torch import Tensor, nn

from mmseg_cod.checkpoints.pretrained import select_submodule_state
from mmseg_cod.checkpoints.sources import read_checkpoint
from mmseg_cod.checkpoints.stored_state import (
    RECORD_KEY,
    check_stored_state,
    collect_wiring,
    encode_record,
    read_record,
)
from mmseg_cod.io.errors import CODError

_BACKBONE_PREFIX = "backbone."


@contextmanager
def name_source_in_errors(source: str) -> Iterator[None]:
    try:
        yield
    except CODError as error:
        raise CODError(f"{source}: {error}") from None


def load_state_strictly(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a stored state or a state dict, and raise ``CODError`` on any mismatch."""
    state = copy(state)  # keeps `_metadata`, the versions of the layers
    if not getattr(model, "CHECKS_STORED_STATE", False):
        check_stored_state(model, state, "")  # type: ignore[arg-type]
    model.load_state_dict(state, strict=False)


def _summarize_keys(keys: Iterable[str]) -> str:
    counts = Counter(".".join(key.split(".")[:2]) for key in keys)
    return ", ".join(f"{module} ({count})" for module, count in counts.items())


def fit_state(model: nn.Module, state: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
    """Return ``state`` with the current tensors of ``model`` wherever it does not fit, and log those.

    The backbone's entries are unchanged, so loading the result fails if they do not fit.
    """
    record, model_state = read_record(state), model.state_dict()
    state = {key: tensor for key, tensor in state.items() if not key.startswith("presence_head.")}  # training drops it
    fitted_state = {
        key: tensor
        for key, tensor in state.items()
        if key.startswith(_BACKBONE_PREFIX) or (key in model_state and tensor.shape == model_state[key].shape)
    }
    initial_state = {
        key: tensor
        for key, tensor in model_state.items()
        if not key.startswith(_BACKBONE_PREFIX) and key not in fitted_state
    }
    changed_settings = [
        setting
        for setting, value in collect_wiring(model).items()
        if not setting.startswith(_BACKBONE_PREFIX) and record["wiring"].pop(setting, value) != value
    ]
    for description, summary in (
        ("Tensors that keep their initial values, being absent or of another shape in", _summarize_keys(initial_state)),
        (
            "Tensors that the model does not use from",
            _summarize_keys(k for k in state if k not in model_state and k != RECORD_KEY),
        ),
        ("Settings that differ from", ", ".join(changed_settings)),
    ):
        if summary:
            print_log(f"{description} {source}: {summary}", logger="current", level=logging.WARNING)
    return fitted_state | initial_state | {RECORD_KEY: encode_record(record)}


def apply_pretrained_cfg(model: nn.Module, init_cfg: Mapping[str, Any]) -> None:
    """Initialize a segmentor from ``dict(type="Pretrained", checkpoint=..., prefix=...)``."""
    source, prefix = init_cfg["checkpoint"], init_cfg.get("prefix")
    state = read_checkpoint(source)["state_dict"]
    if prefix:
        state = select_submodule_state(state, prefix)
    with name_source_in_errors(source):
        load_state_strictly(model, fit_state(model, state, source))
    print_log(f"Loaded {source}", logger="current")
