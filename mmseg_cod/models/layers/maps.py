"""Converting between token sequences and feature maps, and resizing maps."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

Grid = tuple[int, int]


def get_grid(x: Tensor, stride: int = 1) -> Grid:
    """The rows and columns of a (..., H, W) tensor's cells of side ``stride``."""
    return int(x.shape[-2]) // stride, int(x.shape[-1]) // stride


def to_map(tokens: Tensor, grid: Grid) -> Tensor:
    """View row-major (B, h * w, C) tokens as a channels-last (B, C, h, w) map."""
    return tokens.reshape(tokens.shape[0], *grid, tokens.shape[2]).permute(0, 3, 1, 2)


def to_tokens(x: Tensor) -> Tensor:
    """Flatten a (B, C, h, w) map to (B, h * w, C); a view if the map is channels-last."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def split_levels(tokens: Tensor, grids: Sequence[Grid]) -> list[Tensor]:
    """Split a pyramid's concatenated tokens into one (B, C, h, w) map per level."""
    levels = tokens.split([h * w for h, w in grids], dim=1)
    return [to_map(level.contiguous(), grid) for level, grid in zip(levels, grids, strict=True)]


def resize_bilinear(x: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Resize a (B, C, h, w) map bilinearly."""
    if tuple(x.shape[2:]) == tuple(size):
        return x
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=align_corners)


class BicubicResize(nn.Module):
    """Resize a (B, C, h, w) map bicubically."""

    def __init__(self, antialias: bool = False) -> None:
        super().__init__()
        self.antialias = antialias

    def forward(self, x: Tensor, size: Grid) -> Tensor:
        if get_grid(x) == size:
            return x
        return F.interpolate(x, size, mode="bicubic", align_corners=False, antialias=self.antialias)
