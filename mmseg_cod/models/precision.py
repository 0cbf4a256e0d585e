"""Selecting a device's floating-point type, and controlling autocast."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.choices import PRECISIONS


@cache
def has_cpu_feature(feature: str) -> bool:
    """Whether the processor has ``avx512_bf16`` or ``amx_tile``. False if torch lacks the probe."""
    probe = getattr(torch.cpu, f"_is_{feature}_supported", None)
    return probe is not None and probe()


def resolve_precision(precision: str, device: torch.device) -> torch.dtype:
    """Convert one of ``PRECISIONS`` into a dtype. ``auto`` is bfloat16 only where the hardware computes in it."""
    if precision not in PRECISIONS:
        raise CODError(f"Unknown precision {precision!r}. Choose from {', '.join(PRECISIONS)}.")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and has_cpu_feature("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


def use_precision(dtype: torch.dtype, device: torch.device) -> AbstractContextManager:
    """Autocast to ``dtype``; float32 switches an enclosing autocast off."""
    if dtype != torch.float32:
        return torch.autocast(device.type, dtype)
    return torch.autocast(device.type, enabled=False) if device.type in ("cpu", "cuda") else nullcontext()


def get_autocast_dtype(device: torch.device) -> torch.dtype:
    """The dtype that a matrix product of float32 tensors has at this point."""
    empty = torch.empty(0, 0, device=device)
    return (empty @ empty).dtype
