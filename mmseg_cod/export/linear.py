"""Replacements of the linear layers for eager execution.

Autocast converts a frozen weight on every call; these layers convert it once. Float32 inference on a CPU goes
through oneDNN, which on AMD processors has twice the throughput of torch's default.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmseg_cod.export.caching import DerivedTensorCache
from mmseg_cod.models.layers.tuning import LoRALinear
from mmseg_cod.models.precision import get_autocast_dtype


def build_linear(layer_type: type[nn.Linear], weight: Any, bias: Any) -> nn.Linear:
    """A layer with the given parameters. It allocates no memory and does not advance the random generator."""
    layer = layer_type(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = weight, bias
    return layer


def _apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None, cast_cache: DerivedTensorCache) -> Tensor:
    if weight.dtype == torch.float32:
        dtype = get_autocast_dtype(x.device)
        if dtype != torch.float32:
            weight = cast_cache.get_or_compute(Tensor.to, weight, dtype)
        elif x.is_cpu and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available():
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class OptimizedLinear(nn.Linear):
    def __init__(self, in_features: int, out_features: int, device: Any = None) -> None:
        super().__init__(in_features, out_features, device=device)
        self._cast_cache = DerivedTensorCache(max_entries=1)

    def forward(self, x: Tensor) -> Tensor:
        return _apply_linear(x, self.weight, self.bias, self._cast_cache)


class OptimizedLoRALinear(LoRALinear):
    """It also accumulates an update of the whole output in place."""

    def __init__(self, linear: Any, updates: Mapping[str, nn.Module]) -> None:
        super().__init__(linear, updates)
        self._cast_cache = DerivedTensorCache(max_entries=1)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        y = _apply_linear(rows, self.weight, self.bias, self._cast_cache)
        if hasattr(self, "lora"):
            down, _, up = self.lora
            y = y.addmm_(down(rows), up.get_parameter("weight").T.to(y.dtype))
        else:
            y = self.add_updates(y, -1, lambda update: update(rows))
        return y.unflatten(0, x.shape[:-1])
