"""MMEngine's ``init_cfg`` for the backbones that also take ``weights``."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.logging import print_log
from mmengine.model import PretrainedInit, initialize
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from mmseg_cod.checkpoints.pretrained import (
    describe_mismatch,
    fetch_weights,
    is_remote,
    rename_keys,
    select_submodule_state,
)
from mmseg_cod.checkpoints.stored_state import collect_wiring, read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.io.errors import CODError

InitConfig = dict[str, Any] | list[dict[str, Any]] | None


def split_init_cfg(init_cfg: InitConfig) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """Return the last ``Pretrained`` entry of ``init_cfg``, or None, and the entries of the other types."""
    entries = [init_cfg] if isinstance(init_cfg, dict) else list(init_cfg or [])
    pretrained = [entry for entry in entries if entry["type"] in ("Pretrained", PretrainedInit)]
    return (pretrained[-1] if pretrained else None), [entry for entry in entries if entry not in pretrained]


def apply_initializers(backbone: nn.Module, init_cfg: InitConfig) -> None:
    """Apply the entries of ``init_cfg`` other than ``Pretrained``."""
    initialize(backbone, split_init_cfg(init_cfg)[1])


def load_init_checkpoint(
    backbone: nn.Module,
    pretrained_cfg: Mapping[str, Any],
    rules: Sequence[tuple[str, str]],
    model_state: Mapping[str, Tensor],
    required_keys: Sequence[str],
    omissible_keys: Sequence[str] = (),
) -> None:
    """Load the ``checkpoint`` of a ``Pretrained`` entry. Unlike in MMEngine, a missing tensor is an error.

    Args:
        backbone: The module to load into.
        pretrained_cfg: The entry, with ``checkpoint`` and an optional ``prefix``.
        rules: For ``rename_keys``, from the published names.
        model_state: The state dict of ``backbone``.
        required_keys: The tensors that the file must have. Other tensors of ``model_state`` load if it has them.
        omissible_keys: The frozen tensors that ``weights`` supplies if the file's record states that it omits some.
    """
    source, prefix = str(pretrained_cfg["checkpoint"]), pretrained_cfg.get("prefix")
    if "://" in source and not is_remote(source):  # MMEngine's schemes, such as torchvision:// and open-mmlab://
        checkpoint = CheckpointLoader.load_checkpoint(source, map_location="cpu")
    else:
        checkpoint = read_tensor_file(fetch_weights(source))
    state = rename_keys(checkpoint.get("state_dict", checkpoint), [(r"^module\.", "")])
    record = read_record(state)
    checksums = {omitted["sha256"] for omitted in record["omitted"].values()}
    omitted_keys = set(omissible_keys) if checksums else set()
    stored_wiring = record["wiring"]
    if prefix:
        state, stored_wiring = select_submodule_state(state, prefix), select_submodule_state(stored_wiring, prefix)
    has_backbone_prefix = any(key.startswith("backbone.") for key in state)
    state = {key: tensor for key, tensor in rename_keys(state, rules).items() if key in model_state}
    keys = [key for key in required_keys if key not in omitted_keys] + list(state)
    mismatch = describe_mismatch(state, {key: model_state[key] for key in keys})
    for setting, value in collect_wiring(backbone).items():
        stored_value = stored_wiring.get(setting.lstrip("."), value)
        if stored_value != value:
            mismatch = f"its {setting.lstrip('.')} is {stored_value!r}, not {value!r}"
    if mismatch or has_backbone_prefix:
        hint = "Add prefix='backbone.' to init_cfg" if has_backbone_prefix else "Name a file of this architecture"
        raise CODError(
            f"init_cfg's checkpoint {source} does not match {type(backbone).__name__}: "
            f"{mismatch or 'it holds a whole model'}. {hint}."
        )
    backbone.load_state_dict(state, strict=False)
    loaded_checksums = {getattr(module, "checksum", None) for module in backbone.modules()} - {None}
    if checksums and loaded_checksums - checksums:
        raise CODError(
            f"init_cfg's checkpoint {source} was trained on other frozen weights than this model's. "
            "Give the backbone the `weights` and `tuning` of the config that trained it."
        )
    print_log(f"init_cfg: loaded {len(state)} tensors from {source}", logger="current")
