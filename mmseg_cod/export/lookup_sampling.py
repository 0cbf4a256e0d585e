"""Bilinear sampling as a weighted sum of table rows. Unlike ``grid_sample``, it does not store the samples."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_cod.models.layers.deformable_attention import BilinearSampler
from mmseg_cod.models.layers.maps import Grid


def _build_lookup(value: Tensor, grid: Grid, x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a (rows, d) table, and the (B * Q * heads, 4 * points) indices and weights of the rows to sum."""
    batch, _, heads, depth = value.shape
    h, w = grid
    # With a border of zeros, every clamped position has four neighbors in the table.
    table = F.pad(value.reshape(batch, h, w, heads, depth).permute(0, 3, 1, 2, 4), (0, 0, 1, 2, 1, 2)).contiguous()
    x, y = x.nan_to_num().clamp(-1, w), y.nan_to_num().clamp(-1, h)
    left, top = x.detach().floor(), y.detach().floor()
    maps = torch.arange(batch * heads, dtype=torch.int32, device=value.device).view(batch, 1, heads, 1)
    origins = maps * (h + 3) * (w + 3) + w + 4
    top_left = (top * (w + 3) + left).int() + origins

    lower = weights * (y - top)
    rows = torch.stack([weights - lower, lower])
    right = rows * (x - left)
    corner_weights = torch.cat([rows - right, right])  # top left, bottom left, top right, bottom right
    indices = torch.stack([top_left, top_left + (w + 3), top_left + 1, top_left + (w + 4)])
    indices, corner_weights = (part.flatten(1, 3).transpose(0, 1).flatten(1) for part in (indices, corner_weights))
    return table.view(-1, depth), indices, corner_weights


class EmbeddingBagSampler(BilinearSampler):
    """For eager execution on a CPU. Other devices use ``grid_sample``."""

    def forward(self, value: Tensor, grid: Grid, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        if not value.is_cpu:
            return super().forward(value, grid, x, y, weights)
        table, indices, row_weights = _build_lookup(value, grid, x, y, weights)
        return F.embedding_bag(indices, table, per_sample_weights=row_weights, mode="sum").view(*x.shape[:3], -1)


class GatherSampler(BilinearSampler):
    """For Inductor, which fuses the gather into the sum and generates no kernel for ``embedding_bag``."""

    def forward(self, value: Tensor, grid: Grid, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        table, indices, row_weights = _build_lookup(value, grid, x, y, weights)
        return (table[indices] * row_weights[..., None]).sum(1).view(*x.shape[:3], -1)
