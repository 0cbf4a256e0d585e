"""Parameter groups for ViTs, and mixed precision on any device."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.optim import AmpOptimWrapper, DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.utils import digit_version
from mmseg.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS
from torch import Tensor, nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.pretrained_vit import PretrainedViT
from mmseg_cod.models.backbones.resnets import FiveLevelResNet
from mmseg_cod.models.precision import resolve_precision, use_precision


def _compute_layer_distances(model: nn.Module) -> dict[nn.Parameter, int]:
    """Map each pretrained parameter of a ViT to its distance from the output:

    1 in its last layer, up to depth + 1 in its embedding.
    """
    distances = {}
    for vit in model.modules():
        if isinstance(vit, PretrainedViT):
            for name, parameter in vit.named_parameters():
                if name in vit.pretrained_keys:
                    layer = re.match(r"(?:blocks|bias_tables)\.(\d+)", name)
                    distances[parameter] = vit.depth - (int(layer[1]) if layer else -1)
    return distances


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ViTOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """Exclude frozen parameters, and disable weight decay for 1-D parameters (biases, norms, gates).

    With ``paramwise_cfg=dict(layer_decay=r)``, layer i of a pretrained ViT of depth L learns at r ** (L - i)
    times the rate, and its embedding at r ** (L + 1).
    """

    def __init__(self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None) -> None:
        if unknown := set(paramwise_cfg or {}) - {"layer_decay"}:
            raise CODError(
                f"ViTOptimWrapperConstructor has no {', '.join(sorted(unknown))}. For MMEngine's options, "
                "set optim_wrapper.constructor to 'DefaultOptimWrapperConstructor'."
            )
        super().__init__(optim_wrapper_cfg, {"layer_decay": 1.0, **(paramwise_cfg or {})})

    def add_params(self, params: list[dict[str, Any]], module: nn.Module, *_: Any) -> None:
        distances = _compute_layer_distances(module)
        groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for parameter in module.parameters():
            if parameter.requires_grad:
                scale = self.paramwise_cfg["layer_decay"] ** distances.get(parameter, 0)
                groups.setdefault((scale, parameter.ndim > 1), []).append(parameter)
        for (scale, decays), members in sorted(groups.items(), key=lambda group: group[0], reverse=True):
            params.append({"params": members, "lr": self.base_lr * scale} | ({} if decays else {"weight_decay": 0.0}))


@OPTIM_WRAPPERS.register_module()
class NonBlockingOptimWrapper(OptimWrapper):
    """``OptimWrapper`` that leaves the gradient norm on the device, for ``DeferredRuntimeInfoHook`` to log."""

    grad_norm: Tensor | None = None

    def _clip_grad(self) -> None:
        parameters = [p for group in self.optimizer.param_groups for p in group["params"] if p.grad is not None]
        if parameters:
            self.grad_norm = self.clip_func(parameters, **self.clip_grad_kwargs)


@OPTIM_WRAPPERS.register_module()
class NonBlockingAmpOptimWrapper(NonBlockingOptimWrapper, AmpOptimWrapper):
    """``AmpOptimWrapper`` that leaves the gradient norm on the device."""


@OPTIM_WRAPPERS.register_module()
class BFloat16OptimWrapper(NonBlockingOptimWrapper):
    """Mixed precision in bfloat16, which needs no loss scaling and, unlike ``AmpOptimWrapper``, no GPU."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), use_precision(torch.bfloat16, next(model.parameters()).device):
            yield


def adapt_layer_decay(wrapper: dict[str, Any], model: nn.Module) -> dict[str, Any]:
    """Replace MMSegmentation's layer decay, which selects backbones by class name, by the same rates for our ViTs."""
    if wrapper.get("constructor") not in ("LayerDecayOptimizerConstructor", "LearningRateDecayOptimizerConstructor"):
        return wrapper
    if any(isinstance(module, FiveLevelResNet) for module in model.modules()):
        raise CODError(
            f"{wrapper['constructor']} does not support ResNets. Set optim_wrapper.constructor="
            "'DefaultOptimWrapperConstructor' and paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))."
        )
    if not any(isinstance(module, PretrainedViT) for module in model.modules()):
        return wrapper
    options = wrapper.get("paramwise_cfg") or {}
    rate = options.get("layer_decay_rate", options.get("decay_rate", options.get("layer_decay", 1.0)))
    return {**wrapper, "constructor": "ViTOptimWrapperConstructor", "paramwise_cfg": {"layer_decay": rate}}


def adapt_optim_wrapper(wrapper: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """Convert an ``optim_wrapper`` config into the fastest equivalent that ``device`` runs."""
    wrapper = dict(wrapper)
    optimizer = wrapper.get("optimizer")
    has_fused = digit_version(torch.__version__) >= (2, 4) and device.type in ("cpu", "cuda")
    if (
        has_fused
        and isinstance(optimizer, dict)
        and optimizer.get("type") in ("Adam", "AdamW")
        and "foreach" not in optimizer
    ):
        wrapper["optimizer"] = {"fused": True, **optimizer}
    if wrapper.get("type") == "OptimWrapper":
        wrapper["type"] = "NonBlockingOptimWrapper"
    if wrapper.get("type") != "AmpOptimWrapper":
        return wrapper
    dtype = wrapper.get("dtype")
    if (
        device.type != "mps"
        and dtype in (None, "bfloat16")
        and resolve_precision(dtype or "auto", device) == torch.bfloat16
    ):
        wrapper["type"] = "BFloat16OptimWrapper"
    elif device.type in ("cpu", "mps"):  # AmpOptimWrapper supports neither
        print_log(
            f"Mixed precision is off: device {device.type!r} has no fast {dtype or 'bfloat16'}.", logger="current"
        )
        wrapper["type"] = "NonBlockingOptimWrapper"
    else:  # float16 with loss scaling, as on older GPUs
        return wrapper | {"type": "NonBlockingAmpOptimWrapper"}
    return {key: value for key, value in wrapper.items() if key not in ("dtype", "loss_scale")}
