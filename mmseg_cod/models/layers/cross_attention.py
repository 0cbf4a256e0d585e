"""The exchange between the ViT's tokens and the adapter's pyramid (FGSA-Net, Eq. 6 and 7)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from timm.layers import DropPath
from torch import Tensor, nn

from mmseg_cod.models.layers.deformable_attention import DeformableAttention
from mmseg_cod.models.layers.maps import Grid, split_levels, to_tokens


def init_adapter_layer(layer: nn.Module) -> None:
    """Initialize a linear or convolution layer as ViT-Adapter does."""
    if isinstance(layer, nn.Linear):
        nn.init.normal_(layer.weight, std=0.02)  # the usual truncation, at +-2, is 100 deviations away
    elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        fan_out = layer.kernel_size[0] * layer.kernel_size[1] * layer.out_channels // layer.groups
        nn.init.normal_(layer.weight, std=(2 / fan_out) ** 0.5)
    else:
        return
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class ConvFFN(nn.Module):
    """A feed-forward network with one depthwise convolution that all levels of the pyramid share."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, hidden)
        self.dwconv = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.fc2 = nn.Linear(hidden, channels)
        self.apply(init_adapter_layer)

    def forward(self, c: Tensor, grids: Sequence[Grid]) -> Tensor:
        levels = [to_tokens(self.dwconv(level)) for level in split_levels(self.fc1(c), grids)]
        return self.fc2(F.gelu(torch.cat(levels, dim=1)))


class _CrossAttention(nn.Module):
    def __init__(self, channels: int, levels: int, heads: int, points: int, value_ratio: float) -> None:
        super().__init__()
        self.query_norm = nn.LayerNorm(channels)
        self.feat_norm = nn.LayerNorm(channels)
        self.attn = DeformableAttention(channels, levels, heads, points, value_ratio)

    def attend_to_source(
        self, query: Tensor, query_grids: Sequence[Grid], source: Tensor, grids: Sequence[Grid]
    ) -> Tensor:
        return self.attn(self.query_norm(query), query_grids, self.feat_norm(source), grids)


class Injector(_CrossAttention):
    """Write the pyramid ``c`` into the ViT's tokens ``x`` (Eq. 7), through a gate that starts at zero."""

    def __init__(self, channels: int, heads: int, points: int, value_ratio: float) -> None:
        super().__init__(channels, 3, heads, points, value_ratio)
        self.gamma = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, c: Tensor, grids: Sequence[Grid]) -> Tensor:
        """``grids`` are those of strides 8, 16 and 32, and ``x`` lies on the second."""
        return x + self.gamma * self.attend_to_source(x, grids[1:2], c, grids)


class Extractor(_CrossAttention):
    """Update the pyramid ``c`` from the ViT's tokens ``x`` (Eq. 6)."""

    def __init__(
        self, channels: int, heads: int, points: int, value_ratio: float, ffn_ratio: float, drop_path_rate: float
    ) -> None:
        super().__init__(channels, 1, heads, points, value_ratio)
        self.ffn_norm = nn.LayerNorm(channels)
        self.ffn = ConvFFN(channels, int(channels * ffn_ratio))
        self.drop_path = DropPath(drop_path_rate)

    def forward(self, c: Tensor, x: Tensor, grids: Sequence[Grid]) -> Tensor:
        c = c + self.attend_to_source(c, grids, x, grids[1:2])
        return c + self.drop_path(self.ffn(self.ffn_norm(c), grids))
