"""The Fourier transform and bicubic resizing as matrix products, for ONNX and Inductor."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.fgsattn import SpectralFilter
from mmseg_cod.models.layers.maps import BicubicResize, Grid, get_grid
from mmseg_cod.models.precision import use_precision


def _build_dft_matrices(n: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    index = torch.arange(n, device=device)
    angle = (torch.outer(index, index) % n).double() * (-2 * math.pi / n)
    return angle.cos().to(dtype), angle.sin().to(dtype)


class MatmulSpectralFilter(SpectralFilter):
    """ONNX and Inductor have no complex numbers, so the real and imaginary parts are separate tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.dft_table = ConstantTable()

    def _compute_dft(self, real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
        for n in reversed(get_grid(real)):
            cos, sin = self.dft_table(_build_dft_matrices, n, real.dtype, real.device)
            real, imag = (real @ cos - imag @ sin).transpose(1, 2), (real @ sin + imag @ cos).transpose(1, 2)
        return real, imag

    def forward(self, g: Tensor, compute_gains: Callable[[Tensor], Tensor]) -> Tensor:
        mean = g.mean((1, 2), keepdim=True)
        real, imag = self._compute_dft(g - mean, torch.zeros_like(g))
        real = real + F.pad(mean * g[0].numel(), (0, g.shape[2] - 1, 0, g.shape[1] - 1))
        gains = compute_gains((real**2 + imag**2 + 1e-20).sqrt())
        return self._compute_dft(real * gains, -imag * gains)[0] / g[0].numel()


class MatmulBicubicResize(BicubicResize):
    """ONNX Runtime's bicubic ``Resize`` differs by 3e-5, which a trained encoder amplifies past export's tolerance."""

    def __init__(self, antialias: bool = False) -> None:
        super().__init__(antialias)
        self.matrix_table = ConstantTable()

    def _build_matrix(self, source: int, target: int, device: torch.device) -> Tensor:
        """(target, source): torch's interpolation along one axis."""
        return super().forward(torch.eye(source, device=device)[None, None], (target, source))[0, 0]

    def forward(self, x: Tensor, size: Grid) -> Tensor:
        if get_grid(x) == size:
            return x
        with use_precision(torch.float32, x.device):
            row_matrix = self.matrix_table(self._build_matrix, get_grid(x)[0], size[0], x.device)
            column_matrix = self.matrix_table(self._build_matrix, get_grid(x)[1], size[1], x.device)
            return row_matrix @ x @ column_matrix.T
