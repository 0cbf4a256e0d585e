"""What MMEngine's hooks need from ``CODRunner``: the direction of our measures, and their state in checkpoints."""

from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook

from mmseg_cod.checkpoints.stored_state import RECORD_KEY
from mmseg_cod.evaluation.summary import LOWER_IS_BETTER, MEASURES

_CHECKPOINT_HOOK_KEYS = ("best_score", "best_ckpt", "keep_ckpt_ids", "last_ckpt")


def _get_rule(key: str) -> str | None:
    measure = key.rpartition("/")[2]
    return "less" if measure in LOWER_IS_BETTER else "greater" if measure in MEASURES else None


def add_comparison_rules(hook_cfg: dict[str, Any]) -> dict[str, Any]:
    """Tell ``CheckpointHook`` and ``EarlyStoppingHook`` which way our measures improve. They guess from substrings."""
    if hook_cfg.get("type") == "EarlyStoppingHook":
        return {"rule": _get_rule(hook_cfg.get("monitor", "")), **hook_cfg}
    if hook_cfg.get("type") != "CheckpointHook" or not (save_best := hook_cfg.get("save_best")):
        return hook_cfg
    # "auto" selects the first measure, which is <set>/S for CODMetric.
    keys = ["/S"] if save_best == "auto" else [save_best] if isinstance(save_best, str) else save_best
    defaults = {"greater": CheckpointHook._default_greater_keys, "less": CheckpointHook._default_less_keys}
    return {
        f"{rule}_keys": [*default_keys, *(key for key in keys if _get_rule(key) == rule)]
        for rule, default_keys in defaults.items()
    } | dict(hook_cfg)


def build_message_hub_state(runtime_info: dict[str, Any]) -> dict[str, Any]:
    """Return a ``MessageHub`` state without the logs, and with the entries that ``CheckpointHook`` resumes from."""
    kept_info = {key: value for key, value in runtime_info.items() if key.startswith(_CHECKPOINT_HOOK_KEYS)}
    return {"log_scalars": {}, "runtime_info": kept_info, "resumed_keys": dict.fromkeys(kept_info, True)}


def drop_foreign_paths(runtime_info: dict[str, Any], work_dir: str) -> dict[str, Any]:
    """``CheckpointHook`` deletes the files that it resumes with, so keep only those of the run in ``work_dir``."""
    info = dict(dict.items(runtime_info))
    best_paths = [Path(str(value)).resolve() for key, value in info.items() if key.startswith("best_ckpt")]
    if not all(path.match("best_*.pth") and path.is_relative_to(Path(work_dir).resolve()) for path in best_paths):
        info = {key: value for key, value in info.items() if not key.startswith("best_")}
    if not all(isinstance(step, int) for step in info.get("keep_ckpt_ids", ())):
        del info["keep_ckpt_ids"]
    return info


def omit_frozen_tensors(checkpoint: dict[str, Any], omitted_keys: set[str]) -> None:
    """Remove ``omitted_keys`` from the state dict and from ``EMAHook``'s copy, which also gets the record."""
    state = checkpoint["state_dict"]
    for key in omitted_keys:
        state.pop(key, None)
    if "ema_state_dict" in checkpoint and RECORD_KEY in state:
        ema_state = checkpoint["ema_state_dict"]
        checkpoint["ema_state_dict"] = {
            key: tensor for key, tensor in ema_state.items() if key.removeprefix("module.") not in omitted_keys
        } | {f"module.{RECORD_KEY}": state[RECORD_KEY]}
