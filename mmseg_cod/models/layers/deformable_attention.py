"""Multi-scale deformable attention (Zhu et al., "Deformable DETR", ICLR 2021) without a compiled operator."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.maps import Grid
from mmseg_cod.models.precision import use_precision


def _compute_cell_centers(grids: tuple[Grid, ...], device: torch.device) -> Tensor:
    """(x, y) in [0, 1] of every cell of every grid, row-major: (N, 2)."""
    axes = [[(torch.arange(n, device=device) + 0.5) / n for n in grid] for grid in grids]
    return torch.cat([torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).flatten(0, 1) for y, x in axes])


class BilinearSampler(nn.Module):
    def forward(self, value: Tensor, grid: Grid, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """Sum weighted bilinear samples of one level, with zeros outside it.

        Args:
            value: (B, h * w, heads, d).
            grid: (h, w).
            x, y: (B, Q, heads, points) positions in cells, with the first cell's center at 0.
            weights: (B, Q, heads, points).

        Returns:
            (B, Q, heads, d).
        """
        batch, _, heads, depth = value.shape
        maps = value.permute(0, 2, 3, 1).reshape(batch * heads, depth, *grid)
        positions = torch.stack([(2 * x + 1) / grid[1] - 1, (2 * y + 1) / grid[0] - 1], dim=-1)
        samples = F.grid_sample(maps, positions.transpose(1, 2).flatten(0, 1), align_corners=False)
        summed = (samples * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
        return summed.reshape(batch, heads, depth, -1).permute(0, 3, 1, 2)


class DeformableAttention(nn.Module):
    """Each query reads ``points`` learned positions around its own cell on each of ``levels`` maps."""

    def __init__(self, channels: int, levels: int, heads: int, points: int, value_ratio: float) -> None:
        super().__init__()
        value_channels = int(channels * value_ratio)
        if value_channels % heads:
            raise CODError(f"{value_channels} value channels are not divisible by num_heads={heads}. Change num_heads.")
        self.layout = (heads, levels, points)
        self.wiring = {"heads": heads, "points": points}
        self.value_proj = nn.Linear(channels, value_channels)
        self.sampling_offsets = nn.Linear(channels, heads * levels * points * 2)
        self.attention_weights = nn.Linear(channels, heads * levels * points)
        self.output_proj = nn.Linear(value_channels, channels)
        self.center_table, self.sampler = ConstantTable(), BilinearSampler()

        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.xavier_uniform_(self.value_proj.weight)
        nn.init.xavier_uniform_(self.output_proj.weight)
        # The initial offsets are 1, 2, ... cells, in a different direction for each head.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=1), p=math.inf)
        offsets = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.data.copy_(offsets.expand(*self.layout, 2).flatten())

    def forward(self, query: Tensor, query_grids: Sequence[Grid], source: Tensor, grids: Sequence[Grid]) -> Tensor:
        """Let (B, Q, C) tokens on ``query_grids`` read (B, S, C) tokens on ``grids``; return (B, Q, C)."""
        heads, levels, points = self.layout
        value = self.value_proj(source)
        offsets = self.sampling_offsets(query).unflatten(2, (heads, levels, points, 2))
        scores = self.attention_weights(query).unflatten(2, (heads, levels * points))

        with use_precision(torch.float32, query.device):  # bfloat16 cannot represent a position between two cells
            dtype = torch.promote_types(value.dtype, torch.float32)
            weights = scores.to(dtype).transpose(2, 3).softmax(2).transpose(2, 3).split(points, dim=3)
            values = value.to(dtype).unflatten(2, (heads, -1)).split([h * w for h, w in grids], dim=1)
            centers = self.center_table(_compute_cell_centers, tuple(query_grids), query.device)[:, None, None]
            samples = []
            for level, (h, w) in enumerate(grids):
                x = offsets[:, :, :, level, :, 0].to(dtype) + (centers[..., 0] * w - 0.5)
                y = offsets[:, :, :, level, :, 1].to(dtype) + (centers[..., 1] * h - 0.5)
                samples.append(self.sampler(values[level], (h, w), x, y, weights[level]))
        return self.output_proj(sum(samples[1:], samples[0]).flatten(2).to(value.dtype))
