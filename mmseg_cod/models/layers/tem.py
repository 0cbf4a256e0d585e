"""The texture-enhanced module of SINet-V2 (Fan et al., "Concealed Object Detection", TPAMI 2022)."""

import torch
from torch import Tensor, nn

from mmseg_cod.models.layers.conv import CB


class TEM(nn.Module):
    """Four branches of growing receptive field. The only ReLU is at the end."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList([CB(in_channels, channels, 1)])
        for k in (3, 5, 7):
            self.branches.append(
                nn.Sequential(
                    CB(in_channels, channels, 1),
                    CB(channels, channels, (1, k)),
                    CB(channels, channels, (k, 1)),
                    CB(channels, channels, 3, dilation=k),
                )
            )
        self.fuse = CB(4 * channels, channels)
        self.shortcut = CB(in_channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, h, w) to (B, channels, h, w)."""
        branches = torch.cat([branch(x) for branch in self.branches], dim=1)
        return (self.fuse(branches) + self.shortcut(x)).relu_()
