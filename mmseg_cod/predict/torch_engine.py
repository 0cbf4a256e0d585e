"""The engine for checkpoints and for GPUs. It requires torch and MMSegmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from mmseg_cod.checkpoints.loading import load_model
from mmseg_cod.datasets.transforms import build_image_results, get_source_size
from mmseg_cod.export.inference_network import InferenceNetwork, build_inference_network
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.resizing import Resizing, convert_to_size
from mmseg_cod.models.segmentors.cod_segmentor import read_view_settings
from mmseg_cod.predict.engine_interface import LoadedModel
from mmseg_cod.predict.settings import Padding, PredictionSettings

TransformConfig = Mapping[str, Any]


class TorchEngine:
    def __init__(self, network: InferenceNetwork) -> None:
        self.network, self._device = network, next(network.parameters()).device

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.network(torch.from_numpy(images).to(self._device)).cpu().numpy()


def resolve_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise CODError(f"The device {name!r} is not available. Use 'cpu'.") from error


def _parse_resizing(transform: TransformConfig) -> Resizing | None:
    keep_ratio = transform.get("keep_ratio", False)
    if transform["type"] == "ResizePair":
        return Resizing(convert_to_size(transform["size"]), keep_ratio)
    if transform["type"] == "Resize" and transform.keys() <= {"type", "scale", "keep_ratio"}:
        return Resizing(convert_to_size(np.broadcast_to(transform["scale"], 2)[::-1].tolist()), keep_ratio, stock=True)
    return None


def _read_padding(network: InferenceNetwork) -> Padding | None:
    preprocessor = network.segmentor.data_preprocessor
    if not (test_cfg := getattr(preprocessor, "test_cfg", None)):
        return None
    color = torch.full((3,), float(preprocessor.pad_val))
    if hasattr(preprocessor, "mean"):  # the preprocessor pads after normalizing
        color = color * preprocessor.std.flatten().cpu() + preprocessor.mean.flatten().cpu()
    rgb = color.tolist() if network.expects_rgb else color.tolist()[::-1]
    return Padding(rgb, tuple(test_cfg.get("size") or (1, 1)), test_cfg.get("size_divisor") or 1)


def read_prediction_settings(network: InferenceNetwork, pipeline: Sequence[TransformConfig]) -> PredictionSettings:
    """Collect the settings from the segmentor, its preprocessor and the config of its test pipeline."""
    segmentor = network.segmentor
    threshold = getattr(segmentor.decode_head, "threshold", None)  # a cascade has a list of heads
    settings = PredictionSettings(read_view_settings(segmentor), threshold or 0.5, padding=_read_padding(network))
    transforms = [
        transform
        for transform in pipeline
        if not transform["type"].startswith("Load") and transform["type"] not in ("PackCODInputs", "PackSegInputs")
    ]
    if len(transforms) == 1 and (resizing := _parse_resizing(transforms[0])):
        return replace(settings, resizing=resizing)
    return replace(settings, custom_transforms=[transform["type"] for transform in transforms])


def _run_pipeline(pipeline: Compose, rgb: np.ndarray) -> tuple[np.ndarray, str | None]:
    packed = pipeline(build_image_results(rgb, rgb.shape[:2]))
    sample = packed["data_samples"]
    return packed["inputs"].permute(1, 2, 0).flip(2).numpy(), sample.flip_direction if sample.get("flip") else None


def load_checkpoint(model: str | Path, device: str | None, precision: str, encoder: str | Path | None) -> LoadedModel:
    torch_device = resolve_device(device)
    segmentor, pipeline = load_model(model, encoder)
    network = build_inference_network(segmentor.to(torch_device), "torch", None if precision == "auto" else precision)
    loaded = LoadedModel(TorchEngine(network), read_prediction_settings(network, pipeline), str(torch_device))
    if not loaded.settings.custom_transforms:
        return loaded
    with DefaultScope.overwrite_default_scope("mmseg"):
        transforms = Compose([transform for transform in pipeline if not transform["type"].startswith("Load")])
    return loaded._replace(
        custom_pipeline=partial(_run_pipeline, transforms), decode_size=get_source_size(transforms.transforms)
    )
