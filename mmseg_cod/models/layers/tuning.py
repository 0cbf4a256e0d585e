"""Trainable layers for a frozen ViT: those of FGSA-Net's Table II, and LoRA on every linear layer."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _build_bottleneck(in_channels: int, rank: int, channels: int, nonlinear: bool) -> nn.Sequential:
    """A down and an up projection. The output is initially zero, so training starts from the pretrained network."""
    down, up = nn.Linear(in_channels, rank, bias=nonlinear), nn.Linear(rank, channels, bias=nonlinear)
    for parameter in up.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(down, nn.GELU() if nonlinear else nn.Identity(), up)


class AdaptedMLP(nn.Module):
    """A timm MLP with a bottleneck after it (series) or in parallel. The MLP's keys are unchanged."""

    PARALLEL_SCALE = 0.1

    def __init__(self, mlp: Any, rank: int, parallel: bool) -> None:
        super().__init__()
        self.fc1, self.act, self.fc2 = mlp.fc1, mlp.act, mlp.fc2
        self.parallel = parallel
        self.wiring = {"parallel": parallel}
        self.adapter = _build_bottleneck(mlp.fc1.in_features, rank, mlp.fc2.out_features, nonlinear=True)

    def forward(self, u: Tensor) -> Tensor:
        y = self.fc2(self.act(self.fc1(u)))
        return y + (self.PARALLEL_SCALE * self.adapter(u) if self.parallel else self.adapter(y))


class LoRALinear(nn.Module):
    """A linear layer with low-rank updates, scaled by alpha / rank = 1. ``weight`` and ``bias`` keep their keys.

    Args:
        linear: The layer whose parameters this one shares.
        updates: Either ``lora``, which updates the whole output, or ``lora_q`` and ``lora_v``, which update the first
            and last third of a fused q, k, v projection.
    """

    lora: nn.Sequential
    lora_q: nn.Sequential
    lora_v: nn.Sequential

    def __init__(self, linear: Any, updates: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.weight: Tensor = linear.weight
        self.bias: Tensor | None = linear.bias
        for name, update in updates.items():
            self.add_module(name, update)

    def add_updates(self, base: Tensor, dim: int, compute_update: Callable[[Any], Tensor]) -> Tensor:
        """Add ``compute_update(bottleneck)`` to each bottleneck's output channels, which lie on ``dim`` of ``base``."""
        if hasattr(self, "lora_q"):
            q, k, v = base.chunk(3, dim)
            return torch.cat([q + compute_update(self.lora_q), k, v + compute_update(self.lora_v)], dim)
        return base + compute_update(self.lora) if hasattr(self, "lora") else base

    def forward(self, x: Tensor) -> Tensor:
        return self.add_updates(F.linear(x, self.weight, self.bias), -1, lambda update: update(x))


def add_lora(linear: nn.Linear, rank: int, is_fused_qkv: bool = False) -> LoRALinear:
    """Return ``linear`` with a zero update of its whole output, or of q and v only."""
    names, width = (
        (("lora_q", "lora_v"), linear.out_features // 3) if is_fused_qkv else (("lora",), linear.out_features)
    )
    return LoRALinear(
        linear, {name: _build_bottleneck(linear.in_features, rank, width, nonlinear=False) for name in names}
    )
