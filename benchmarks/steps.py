"""The steps that speed.py and gpu_check.py time: from uint8 pixels to probabilities, or to updated weights."""

import copy
import time
from collections.abc import Callable
from typing import Any

import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from plain import PlainNetwork

import mmseg_cod.register  # noqa: F401
from mmseg_cod.engine.optimizers import adapt_optim_wrapper
from mmseg_cod.export.inference_network import build_inference_model
from mmseg_cod.export.layer_optimization import optimize_layers

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build_random_model(cfg: Config) -> Any:
    init_default_scope("mmseg")
    model_cfg = copy.deepcopy(cfg.model)
    model_cfg.backbone.weights = None
    torch.manual_seed(0)
    return MODELS.build(model_cfg)


def build_step(
    cfg: Config, model: Any, batch_size: int, training: bool, variant: str, **compile_options: Any
) -> Callable[[], Any]:
    """Move ``model`` to ``DEVICE`` and return its step. ``variant`` is ``plain``, ``eager`` or ``compiled``."""
    torch.backends.cudnn.benchmark = True
    model = model.to(DEVICE).train(training)
    images = torch.randint(256, (batch_size, 3, *cfg.size), dtype=torch.uint8, pin_memory=DEVICE.type == "cuda")
    masks = torch.zeros(batch_size, 1, *cfg.size, pin_memory=DEVICE.type == "cuda")
    masks[..., cfg.size[0] // 5 : cfg.size[0] // 2, cfg.size[1] // 8 : cfg.size[1] // 2] = 1
    if variant != "plain":
        optimize_layers(model, "compile" if variant == "compiled" else "eager")
    if variant == "compiled":
        model.enable_compile("loss" if training else "predict", **compile_options)
    step = (_build_plain_step if variant == "plain" else _build_optimized_step)(cfg, model)

    def run_step() -> Any:
        with torch.set_grad_enabled(training):
            inputs = [images, masks] if training else [images]
            return step(*(tensor.to(DEVICE, non_blocking=True) for tensor in inputs))

    return run_step


def _build_optimized_step(cfg: Config, model: Any) -> Callable[..., Any]:
    if not model.training:
        model = build_inference_model(model)
        return lambda images: model.test_step({"inputs": list(images)})
    optimizer = build_optim_wrapper(
        model, adapt_optim_wrapper({**cfg.optim_wrapper, "type": "AmpOptimWrapper"}, DEVICE)
    )

    def train_step(images: torch.Tensor, masks: torch.Tensor) -> Any:
        samples = [SegDataSample(gt_sem_seg=PixelData(data=mask)) for mask in masks]
        return model.train_step({"inputs": list(images), "data_samples": samples}, optimizer)

    return train_step


def _build_plain_step(cfg: Config, model: Any) -> Callable[..., Any]:
    network = PlainNetwork(model)
    if not model.training:
        return network
    optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
    return lambda images, masks: optimizer.update_params(network.compute_loss(images, masks))


def time_step(step: Callable[[], Any], count: int = 1) -> float:
    """The mean seconds of ``count`` consecutive calls, including the work that they queue on a GPU."""
    synchronize = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    synchronize()
    return (time.perf_counter() - start) / count
