"""A replacement for FGSAttn's ring filter: one learned gain for each frequency."""

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class SpectralGate(nn.Module):
    """Multiply the spectrum of a map by a learned table.

    Args:
        grid: The map's rows and columns in training. FGSAttn passes it to a core that has this parameter.
        init_std: The standard deviation of the initial gains around 1.
    """

    def __init__(self, grid: tuple[int, int], init_std: float = 0.02) -> None:
        super().__init__()
        self.gains = nn.Parameter(1 + init_std * torch.randn(1, 1, *grid))

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, 1, H, W) to the same shape, for any H and W."""
        spectrum = torch.fft.fft2(x)
        gains = F.interpolate(self.gains, spectrum.shape[2:], mode="bilinear")
        return torch.fft.ifft2(spectrum * gains).real
