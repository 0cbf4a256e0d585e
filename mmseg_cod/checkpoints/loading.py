"""Building a trained model from a checkpoint alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope, Registry
from mmpretrain.models import backbones
from mmseg.models.segmentors import EncoderDecoder
from mmseg.registry import MODELS, TRANSFORMS
from torch import Tensor

import mmseg_cod.register  # noqa: F401
from mmseg_cod.checkpoints.bundled import resolve_model_path
from mmseg_cod.checkpoints.config_text import parse_config_text
from mmseg_cod.checkpoints.stored_state import read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.checkpoints.transfer import load_state_strictly, name_source_in_errors
from mmseg_cod.io.errors import CODError

# Prediction needs none of these, and some can specify a file that MMSegmentation would unpickle.
_TRAINING_ONLY_KEYS = (
    "init_cfg",
    "pretrained",
    "train_cfg",
    "sampler",
    "batch_augments",
    "cache_dir",
    "checkpoint_path",
    "pretrained_cfg_overlay",
    "_scope_",
)
_LIBRARIES = ("mmseg_cod", "mmseg", "mmcv", "mmengine", "mmpretrain", "torch")
_PRETRAIN_BACKBONES = {f"mmpretrain.{name}" for name in backbones.__all__}


def _find_registered_class(name: str, registry: Registry | None) -> Any:
    """``Registry.get`` would also import any dotted name, such as ``os.system``, for the builder to call."""
    return None if registry is None else registry.module_dict.get(name) or _find_registered_class(name, registry.parent)


def _check_argument(key: str, value: Any, source: str, is_library_component: bool) -> None:
    """Library components import dotted names (``resize_type``) and unpickle files (``class_weight``)."""
    if value is not None and type(value) not in (bool, int, float, str):
        raise CODError(f"{source} has a {type(value).__name__} as {key} in its config. Store primitive values only.")
    # `weights` is read without running code, and a timm `model_name` can end in a tag such as `.a1_in1k`.
    forbidden_characters = {"type": "", "weights": "", "model_name": ":/\\"}.get(key, ".:/\\")
    if is_library_component and isinstance(value, str) and set(value) & set(forbidden_characters):
        raise CODError(
            f"{source} has {key}={value!r} in its config, and a checkpoint may not name a file or a module. "
            "If you trust it, load it with its config file through MMSegmentation's init_model."
        )


def _sanitize_config(
    node: Any, registry: Registry, source: str, key: str = "", is_library_component: bool = True
) -> Any:
    """A copy of a stored config that can build registered components and nothing else."""
    if isinstance(node, list | tuple):
        return type(node)(_sanitize_config(item, registry, source, key, is_library_component) for item in node)
    if not isinstance(node, dict):
        _check_argument(key, node, source, is_library_component)
        return node
    node = dict(dict.items(node))  # a pickle can override the methods of an OrderedDict instance
    if node.get("_scope_") == "mmpretrain":
        node["type"] = f"{node.pop('_scope_')}.{str(node.get('type')).removeprefix('mmpretrain.')}"
    name = str(node.get("type"))
    component = _find_registered_class(name, registry)
    if node.get("_scope_", "mmseg") != "mmseg" or not ("type" not in node or component or name in _PRETRAIN_BACKBONES):
        raise CODError(
            f"{source} names the component {node.get('type')!r}, which is not registered, and a checkpoint may not "
            "import code. If it is yours, pass --import MODULE, or import its module before you create a Predictor."
        )
    if "type" in node:
        is_library_component = component is None or component.__module__.partition(".")[0] in _LIBRARIES
    sanitized = {
        child_key: {"type": "WeightedBCEIoULoss"}
        if child_key == "loss_decode"
        else _sanitize_config(value, registry, source, child_key, is_library_component)
        for child_key, value in node.items()
        if child_key not in _TRAINING_ONLY_KEYS
    }
    return sanitized | ({"pretrained": False} if name.endswith("TIMMBackbone") else {})  # the default downloads


def select_inference_config(cfg: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the ``model`` and the ``test_pipeline`` of a whole config, or None if it lacks one."""
    # A stock config that overrides the loader's pipeline still inherits the top-level `test_pipeline` of its base.
    pipelines = [cfg.get("test_pipeline"), (cfg.get("test_dataloader") or {}).get("dataset", {}).get("pipeline")]
    if "model" not in cfg or not any(pipelines):
        return None
    pipeline = next(filter(None, pipelines if cfg["model"].get("type") == "CODSegmentor" else pipelines[::-1]))
    return {"model": {"data_preprocessor": cfg.get("data_preprocessor"), **cfg["model"]}, "test_pipeline": pipeline}


def read_stored_config(checkpoint: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The ``model`` and ``test_pipeline`` of the config in a checkpoint."""
    meta = checkpoint["meta"]
    names = ("model", "data_preprocessor", "test_pipeline", "test_dataloader")
    cfg = meta.get("cfg_dict") or parse_config_text(meta.get("cfg", ""), names, source)
    if (cfg := select_inference_config(cfg)) is None:
        raise CODError(
            f"{source} has no config with a model and a test pipeline. Pass a checkpoint of a training run. For one "
            "from FGSA-Net's authors' code, run tools/convert_checkpoint.py first."
        )
    return {
        "model": _sanitize_config(cfg["model"], MODELS, source),
        "test_pipeline": _sanitize_config(cfg["test_pipeline"], TRANSFORMS, source),
    }


def build_segmentor(model_cfg: Mapping[str, Any], source: str) -> EncoderDecoder:
    segmentor_type = MODELS.module_dict.get(model_cfg.get("type"))
    if not (isinstance(segmentor_type, type) and issubclass(segmentor_type, EncoderDecoder)):
        raise CODError(
            f"{source} holds a {model_cfg.get('type')}, which is not an EncoderDecoder. "
            "Use MMSegmentation's inference_model."
        )
    with DefaultScope.overwrite_default_scope("mmseg"):
        return revert_sync_batchnorm(MODELS.build(ConfigDict(model_cfg)))


def build_model(model_cfg: Mapping[str, Any], state: Mapping[str, Tensor], source: str) -> EncoderDecoder:
    model = build_segmentor(model_cfg, source)
    with name_source_in_errors(source):
        load_state_strictly(model, state)
    return model.eval()


def set_encoder_sources(model_cfg: dict[str, Any], state: Mapping[str, Tensor], encoder: str | Path | None) -> None:
    """Point each encoder that ``state`` omits at its recorded source, or at the file ``encoder``."""
    for path, omitted in read_record(state)["omitted"].items():
        encoder_cfg = model_cfg
        for name in path.split("."):
            encoder_cfg = encoder_cfg[name]
        encoder_cfg["weights"] = omitted["source"] if encoder is None else str(encoder)


def load_model(model: str | Path, encoder: str | Path | None = None) -> tuple[EncoderDecoder, list[dict[str, Any]]]:
    """Load a bundled model or a checkpoint, and return it with its test pipeline's config.

    ``encoder`` is the frozen encoder's file, where the checkpoint's own source cannot be reached.
    """
    checkpoint = read_tensor_file(resolve_model_path(model))
    cfg = read_stored_config(checkpoint, str(model))
    set_encoder_sources(cfg["model"], checkpoint["state_dict"], encoder)
    return build_model(cfg["model"], checkpoint["state_dict"], str(model)), cfg["test_pipeline"]
