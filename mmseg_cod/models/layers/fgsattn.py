"""Frequency-guided spatial attention: FGSA-Net's Section III-B, and the convolutions of its Table III."""

import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn
from torchvision.ops import deform_conv2d

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.maps import Grid, get_grid
from mmseg_cod.models.precision import use_precision


def count_rings(grid: Grid, ring_width: int) -> int:
    return math.ceil(min(grid) // 2 / ring_width) + 1


def compute_ring_labels(grid: Grid, ring_width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The ring of each bin of an unshifted spectrum, (H * W,), and the number of bins in each ring.

    Ring 0 is the mean alone. The corners, beyond the largest full circle, join the last ring.
    """
    indices = [torch.arange(n, device=device) for n in grid]
    rows, columns = (torch.minimum(index, len(index) - index) for index in indices)
    # With 0.5 added, an approximate square root cannot fall below an exact integer radius.
    radius = (rows[:, None] ** 2 + columns**2 + 0.5).sqrt().long().clamp(max=min(grid) // 2)
    labels = ((radius + ring_width - 1) // ring_width).flatten()
    return labels, labels.new_zeros(count_rings(grid, ring_width)).scatter_add(0, labels, torch.ones_like(labels))


def _resample_rings(values: Tensor, count: int) -> Tensor:
    """Stretch (B, n) ring values to (B, count), from the lowest frequency to the highest. Ring 0 stays."""
    if values.shape[1] == 1 or count == 1:
        return values[:, :1].expand(-1, count)
    rings = F.interpolate(values[:, None, 1:], count - 1, mode="linear", align_corners=True)
    return torch.cat([values[:, :1], rings[:, 0]], dim=1)


class SpectralFilter(nn.Module):
    def forward(self, g: Tensor, compute_gains: Callable[[Tensor], Tensor]) -> Tensor:
        """Multiply the spectrum of (B, H, W) maps by real gains, which ``compute_gains`` derives from its amplitude."""
        spectrum = torch.fft.fft2(g)
        return torch.fft.ifft2(spectrum * compute_gains(spectrum.abs())).real


class RingFilter(nn.Module):
    """Rescale each ring of a map's amplitude spectrum by a learned gain and keep the phase (Eq. 2 and 3)."""

    def __init__(self, grid: Grid, ring_width: int, detach_means: bool) -> None:
        super().__init__()
        self.grid, self.ring_width, self.detach_means = grid, ring_width, detach_means
        self.wiring = {"ring_width": ring_width}
        rings = count_rings(grid, ring_width)
        self.ring_table, self.spectral_filter = ConstantTable(), SpectralFilter()
        self.fc = nn.Linear(rings, rings)
        nn.init.trunc_normal_(self.fc.weight, std=0.02)
        nn.init.zeros_(self.fc.bias)

    def compute_gains(self, amplitude: Tensor) -> Tensor:
        """One gain per ring, (B, rings), from an unshifted (B, H, W) amplitude spectrum (Eq. 3)."""
        grid = get_grid(amplitude)
        labels, sizes = self.ring_table(compute_ring_labels, grid, self.ring_width, amplitude.device)
        bins = (amplitude.detach() if self.detach_means else amplitude).flatten(1)
        means = bins.new_zeros(bins.shape[0], len(sizes)).scatter_add(1, labels.expand_as(bins), bins) / sizes
        if grid == self.grid:
            return F.leaky_relu(self.fc(means))
        # Rescale to the training size: the DC amplitude grows with the area, the others with its square root.
        area = math.prod(self.grid) / math.prod(grid)
        means = torch.cat([means[:, :1] * area, means[:, 1:] * math.sqrt(area)], dim=1)
        gains = F.leaky_relu(self.fc(_resample_rings(means, self.fc.in_features)))
        return _resample_rings(gains, len(sizes))

    def _compute_bin_gains(self, amplitude: Tensor) -> Tensor:
        labels, _ = self.ring_table(compute_ring_labels, get_grid(amplitude), self.ring_width, amplitude.device)
        gains = self.compute_gains(amplitude)
        # Zero the DC gain: min-max normalization removes the mean, which would only add rounding error.
        return F.pad(gains[:, 1:], (1, 0)).index_select(1, labels).view(amplitude.shape)

    def forward(self, g: Tensor) -> Tensor:
        """Filter (B, 1, H, W) maps, up to a constant. A real gain on the spectrum preserves the phase."""
        return self.spectral_filter(g[:, 0], self._compute_bin_gains)[:, None]


class DeformableConv(nn.Module):
    """A 7x7 convolution on one channel, whose taps move by offsets that start at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 1, 7, bias=False)
        self.offsets = nn.Conv2d(1, 2 * 7 * 7, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, g: Tensor) -> Tensor:
        return deform_conv2d(g, self.offsets(g), self.conv.weight, padding=(3, 3))


def _build_registered_core(cfg: dict[str, Any], grid: Grid) -> nn.Module:
    name = cfg.get("type")
    if (core_type := MODELS.get(name) if isinstance(name, str) else name) is None:
        raise CODError(
            f"FGSAttn's core has type={name!r}, which is not registered. Decorate its class with "
            "@MODELS.register_module(), and list its module in the config's custom_imports."
        )
    return MODELS.build({"grid": grid, **cfg} if "grid" in inspect.signature(core_type).parameters else cfg)


class FGSAttn(nn.Module):
    """Weight a feature map by an attention map made in the frequency domain.

    Args:
        channels: Channels of the feature map.
        grid: Its rows and columns in training. Other sizes work through resampled ring weights.
        ring_width: The paper's d.
        core: ``frequency``, or one of the convolutions that replace it in Table III, or the config of a registered
            module that maps (B, 1, H, W) to the same shape. The module receives ``grid`` if it has that parameter.
        gated: Scale the attention by a learned vector that starts at zero, as the authors' code does.
            Without it this is Eq. 5 as printed.
        detach_means: Pass no gradient through the ring means, as the authors' code does.
    """

    def __init__(
        self,
        channels: int,
        grid: Grid,
        ring_width: int = 1,
        core: Literal["frequency", "conv", "deform_conv"] | dict[str, Any] = "frequency",
        gated: bool = True,
        detach_means: bool = True,
    ) -> None:
        super().__init__()
        cores: dict[str, Any] = {
            "frequency": lambda: RingFilter((grid[0], grid[1]), ring_width, detach_means),
            "conv": lambda: nn.Conv2d(1, 1, 7, padding=3, bias=False),
            "deform_conv": DeformableConv,
        }
        if isinstance(core, str) and core not in cores:
            raise CODError(
                f"FGSAttn has no core {core!r}. Choose from {', '.join(cores)}, or name a registered module with "
                f"core=dict(type={core!r})."
            )
        self.core = cores[core]() if isinstance(core, str) else _build_registered_core(core, (grid[0], grid[1]))
        self.gamma = nn.Parameter(torch.zeros(channels)) if gated else None

    @staticmethod
    def pool_channels(f: Tensor) -> Tensor:
        """F_g of Eq. 1: (B, 1, H, W), in float32 at least."""
        dtype = torch.promote_types(f.dtype, torch.float32)
        # `max` has the cheaper backward pass, `amax` the cheaper forward pass.
        peak = f.max(1, keepdim=True).values if f.requires_grad else f.amax(1, keepdim=True)
        return f.mean(1, keepdim=True).to(dtype) + peak.to(dtype)

    def compute_attention(self, f: Tensor) -> Tensor:
        """M of Eq. 4: (B, 1, H, W) in [0, 1], and 0 everywhere for a constant map."""
        with use_precision(torch.float32, f.device):
            y = self.core(g := self.pool_channels(f))
            if y.shape != g.shape:
                raise CODError(
                    f"FGSAttn's core {type(self.core).__name__} maps {tuple(g.shape)} to {tuple(y.shape)}. "
                    "It must keep the shape."
                )
            low, high = y.amin((2, 3), keepdim=True), y.amax((2, 3), keepdim=True)
            return (y - low) / (high - low).clamp(min=1e-6)

    def forward(self, f: Tensor) -> Tensor:
        """Map (B, C, H, W) to the same shape (Eq. 5)."""
        attended = f * self.compute_attention(f).to(f.dtype)
        return f + attended if self.gamma is None else f.addcmul(attended, self.gamma.to(f.dtype)[:, None, None])
