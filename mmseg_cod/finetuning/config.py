"""The fine-tuning recipe: a ``CODRunner`` config around the architecture of the starting checkpoint."""

import math
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.config import Config

from mmseg_cod.finetuning.data import build_dataset_config
from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.parallel import get_default_worker_count

BATCH_SIZE = 4
_EPOCH_COUNT = 40
_STEP_RANGE = (200, 10_000)
_LADDER_LEARNING_RATE = 5e-4
_OTHER_LEARNING_RATE = 5e-5  # the papers' networks train millions of pretrained parameters
_CPU_TRAINED_LAYER_COUNT = 3
_CPU_MAX_SIDE = 384


def compute_step_count(image_count: int) -> int:
    return min(max(math.ceil(_EPOCH_COUNT * image_count / BATCH_SIZE), _STEP_RANGE[0]), _STEP_RANGE[1])


def _list_views(size: Size) -> list[list[dict[str, Any]]]:
    """Eight augmentations. Object-free windows have counterparts on the object, so that blur predicts nothing."""
    whole = {"type": "ResizePair", "size": size, "soft_mask": True}
    distortion: list[dict[str, Any]] = [{"type": "RandomFlip", "prob": 0.5}, {"type": "FastPhotoMetricDistortion"}]
    zoom_in, zoom_out, zoom_crop = (
        {"type": "RandomZoom", "size": size, "zoom_range": zoom_range}
        for zoom_range in ((1, 1.6), (0.6, 1), (0.5, 1.2))
    )
    empty_crop, object_crop = ({"type": "ObjectFreeCrop", "object_prob": probability} for probability in (0, 1))
    return [
        [whole],
        *[[zoom_in, *distortion]] * 3,
        [zoom_out, *distortion],
        [empty_crop, whole],
        [empty_crop, zoom_crop, *distortion],
        [object_crop, zoom_crop, *distortion],
    ]


def build_config(
    model_cfg: Mapping[str, Any], input_size: Size, data_root: Path, work_directory: Path, is_cpu: bool
) -> Config:
    """Return the config without ``load_from``, ``train_cfg`` and the schedule. ``input_size`` is that of prediction.

    On a CPU, a ``LadderViT`` trains its encoder's last layers only, at a reduced size, on fixed views whose frozen
    features are cached. Otherwise all that the architecture declares trainable is trained, on random views.
    """
    model = deepcopy(dict(model_cfg))
    is_ladder = model["backbone"]["type"] == "LadderViT"
    scale = min(_CPU_MAX_SIDE / max(input_size), 1) if is_ladder and is_cpu else 1
    size = (round(input_size[0] * scale / 32) * 32, round(input_size[1] * scale / 32) * 32)
    model["data_preprocessor"] = {
        **(model["data_preprocessor"] or {"type": "SegDataPreProcessor"}),
        "size": size,
        "size_divisor": None,
    }
    views = {"type": "RandomChoice", "transforms": _list_views(size)}
    if is_ladder and is_cpu:
        views = {"type": "FixedViews", "views": _list_views(size)}
        backbone = model["backbone"]
        backbone["encoder"]["drop_path_rate"] = 0.0
        backbone |= {"cache_dir": str(work_directory / "features"), "cache_gb": 10}
        backbone["trained_from"] = max(backbone["tap_layers"][-1] - _CPU_TRAINED_LAYER_COUNT, 0)
    pipeline = [{"type": "LoadPhoto"}, {"type": "LoadMask"}, views, {"type": "PackCODInputs"}]
    learning_rate = _LADDER_LEARNING_RATE if is_ladder else _OTHER_LEARNING_RATE
    return Config(
        {
            "runner_type": "CODRunner",
            "default_scope": "mmseg",
            "work_dir": str(work_directory),
            "experiment_name": uuid4().hex,  # MMEngine reuses the logger and visualizer of a name
            "resume": True,
            "randomness": {"seed": 0},
            "model": model,
            "train_dataloader": {
                "batch_size": BATCH_SIZE,
                "num_workers": 0 if is_cpu else get_default_worker_count(),
                "drop_last": True,
                "sampler": {"type": "DefaultSampler", "shuffle": True},
                "dataset": {"type": "CODDataset", "pipeline": pipeline, **build_dataset_config(data_root, "train")},
            },
            "optim_wrapper": {
                "type": "AmpOptimWrapper",
                "constructor": "ViTOptimWrapperConstructor",
                "optimizer": {"type": "AdamW", "lr": learning_rate, "weight_decay": 0.05},
                "clip_grad": {"max_norm": 1.0},
            },
            "default_hooks": {"checkpoint": {"type": "SafeCheckpointHook", "interval": -1}},
        }
    )
