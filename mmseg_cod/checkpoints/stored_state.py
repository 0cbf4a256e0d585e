"""The stored state: a state dict without the frozen pretrained tensors, plus a record that validates it.

The record is JSON inside a uint8 tensor of the state dict. Every loader therefore passes it on, and the
model can validate it even in MMSegmentation's own tools, which only warn of missing keys.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from mmseg_cod.checkpoints.pretrained import compute_checksum, describe_mismatch
from mmseg_cod.checkpoints.pretrained_module import PretrainedModule
from mmseg_cod.io.errors import CODError

FORMAT_VERSION = 1
RECORD_KEY = "mmseg_cod_record"


def _find_encoders(model: nn.Module) -> dict[str, PretrainedModule]:
    return {name: module for name, module in model.named_modules() if isinstance(module, PretrainedModule)}


def collect_wiring(model: nn.Module) -> dict[str, Any]:
    """The settings that change the result but no tensor's name or shape. Modules list them in ``wiring``."""
    return {
        f"{name}.{setting}": value
        for name, module in model.named_modules()
        for setting, value in getattr(module, "wiring", {}).items()
    }


def read_record(state: Mapping[str, Tensor], prefix: str = "") -> dict[str, Any]:
    """The record of a stored state, or an empty one for a state dict without a record."""
    if prefix + RECORD_KEY not in state:
        return {"format": FORMAT_VERSION, "wiring": {}, "omitted": {}}
    record = json.loads(state[prefix + RECORD_KEY].cpu().numpy().tobytes())
    if record["format"] > FORMAT_VERSION:
        raise CODError(f"The checkpoint has format {record['format']}, from a later release. Update mmseg_cod.")
    return record


def encode_record(record: Mapping[str, Any]) -> Tensor:
    return torch.tensor(list(json.dumps(record).encode()), dtype=torch.uint8)


def build_stored_state(model: nn.Module) -> dict[str, Tensor]:
    """The state dict to save, on the CPU."""
    state = model.state_dict()
    omitted = {}
    for name, encoder in _find_encoders(model).items():
        if encoder.checksum is not None and encoder.frozen_keys:
            omitted[name] = {"source": encoder.weights, "sha256": encoder.checksum, "tensors": len(encoder.frozen_keys)}
            for key in encoder.frozen_keys:
                del state[f"{name}.{key}"]
    record = {"format": FORMAT_VERSION, "wiring": collect_wiring(model), "omitted": omitted}
    stored = {key: tensor.cpu().contiguous() for key, tensor in state.items()}
    return stored | {RECORD_KEY: encode_record(record)}


def _build_mismatch_error(difference: str) -> CODError:
    return CODError(f"The checkpoint is of another architecture: {difference}. Use the config that trained it.")


def _zero_up_projections(tuning_state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors of tuning bottlenecks with each up projection, layer 2, set to zero."""
    return {key: torch.zeros_like(t) if key.split(".")[-2] == "2" else t for key, t in tuning_state.items()}


def check_stored_state(model: nn.Module, state: dict[str, Tensor], prefix: str) -> None:
    """Remove the record from ``state``, load the omitted tensors, and raise ``CODError`` on any mismatch."""
    record = read_record(state, prefix)
    state.pop(prefix + RECORD_KEY, None)
    stored_state = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
    encoders = _find_encoders(model)
    with ExitStack() as stack:
        for encoder in encoders.values():
            stack.enter_context(encoder.suspend_loading())
        expected_state = model.state_dict()
    for name, encoder in encoders.items():  # missing tuning layers load as a zero update
        pretrained_keys = {f"{name}.{key}" for key in encoder.pretrained_keys}
        tuning_state = {
            key: t for key, t in expected_state.items() if key.startswith(f"{name}.") and key not in pretrained_keys
        }
        if tuning_state.keys().isdisjoint(stored_state):
            stored_state |= tuning_state
            state.update({prefix + key: tensor for key, tensor in _zero_up_projections(tuning_state).items()})

    omitted_keys = {}
    for name, omitted in record["omitted"].items():
        if name not in encoders:
            raise _build_mismatch_error(f"it has a pretrained ViT at {name}")
        omitted_keys[name] = [key for key in encoders[name].pretrained_keys if f"{name}.{key}" not in stored_state]
        if len(omitted_keys[name]) != omitted["tensors"]:
            raise _build_mismatch_error(
                f"it omits {omitted['tensors']} tensors of {name}, not {len(omitted_keys[name])}"
            )
        for key in omitted_keys[name]:
            del expected_state[f"{name}.{key}"]
    if mismatch := describe_mismatch(stored_state, expected_state):
        raise _build_mismatch_error(mismatch)
    if unexpected_keys := [key for key in stored_state if key not in expected_state]:
        raise _build_mismatch_error(f"it has {len(unexpected_keys)} unexpected keys, such as {unexpected_keys[0]}")
    for setting, value in collect_wiring(model).items():
        if record["wiring"].get(setting, value) != value:
            raise _build_mismatch_error(f"its {setting} is {record['wiring'][setting]!r}, not {value!r}")

    for name, keys in omitted_keys.items():
        encoder, omitted = encoders[name], record["omitted"][name]
        encoder_state = encoder.state_dict()  # loads the pretrained weights
        known_checksum = encoder.checksum if keys == encoder.frozen_keys else None
        if (known_checksum or compute_checksum({key: encoder_state[key] for key in keys})) != omitted["sha256"]:
            raise CODError(
                f"The checkpoint was trained on the frozen weights {omitted['source']}, but this model's differ "
                f"({encoder.weights}). Pass the former with `--encoder`, or as `weights` in the config's {name}."
            )
        if known_checksum is None:  # such as a frozen encoder's checkpoint in a model that now tunes it
            state.update({f"{prefix}{name}.{key}": encoder_state[key] for key in keys})
