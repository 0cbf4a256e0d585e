"""UperNet (Xiao et al., ECCV 2018) with fewer multiplications for the same result."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads import UPerHead
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.maps import Grid, get_grid, resize_bilinear


def _build_upsampling_matrix(source: int, target: int, align_corners: bool, device: torch.device) -> Tensor:
    """(target, source, 3): linear upsampling, as read by each of the three taps of a zero-padded kernel."""
    matrix = F.interpolate(torch.eye(source, device=device)[None], target, mode="linear", align_corners=align_corners)
    return F.pad(matrix[0], (1, 1)).unfold(1, 3, 1).transpose(0, 1).contiguous()


def _is_mixing_first_cheaper(source: Grid, target: Grid, channels: int) -> bool:
    """Compare multiplications per output channel, with a margin for the slower kind of product."""
    (h, w), (height, width) = source, target
    return 9 * channels * h * w + 2 * (9 * h * w * width + 3 * h * height * width) < 9 * channels * height * width


def _convolve_upsampled(x: Tensor, weight: Tensor, row_matrix: Tensor, column_matrix: Tensor) -> Tensor:
    """``conv2d(upsampled x, weight, padding=1)`` for a 3x3 kernel and the upsampling matrices of both axes."""
    batch, channels, h, w = x.shape
    size = row_matrix.shape[0], column_matrix.shape[0]
    column_matrix = column_matrix.to(x.dtype).flatten(1)  # (W, w * 3)
    row_matrix = row_matrix.to(x.dtype).transpose(1, 2).flatten(1)  # (H, 3 * h)
    rows = []
    for kernel_row in weight.permute(2, 3, 0, 1):
        mixed = F.conv2d(x, kernel_row.reshape(-1, channels, 1, 1)).permute(0, 2, 3, 1)  # (B, h, w, 3 * C')
        widened = torch.bmm(column_matrix.expand(batch * h, -1, -1), mixed.reshape(batch * h, w * 3, -1))
        rows.append(widened.view(batch, h, -1))  # (B, h, W * C')
    out = torch.bmm(row_matrix.expand(batch, -1, -1), torch.cat(rows, dim=1))
    return out.view(batch, *size, -1).permute(0, 3, 1, 2)


@MODELS.register_module()
class FastUPerHead(UPerHead):
    """MMSegmentation's ``UPerHead``: the same arguments, weights and result.

    The stock head upsamples every level to stride 4 and convolves them there. Both steps are linear, so
    this one mixes each coarse level's channels at the level's own size.
    """

    def __init__(self, pool_scales: Sequence[int] = (1, 2, 3, 6), **head_args: Any) -> None:
        super().__init__(pool_scales, **head_args)
        self.upsampling_table = ConstantTable()

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        fusion = self.fpn_bottleneck
        if type(fusion.conv).forward is not nn.Conv2d.forward:
            return super()._forward_feature(inputs)
        inputs = self._transform_inputs(inputs)
        levels = [top_down := self.psp_forward(inputs)]
        for index in reversed(range(len(self.lateral_convs))):
            lateral = self.lateral_convs[index](inputs[index])
            top_down = lateral + resize_bilinear(top_down, lateral.shape[2:], self.align_corners)
            levels.insert(0, self.fpn_convs[index](top_down))

        size = get_grid(levels[0])
        weights = fusion.conv.weight.split(self.channels, dim=1)
        x = fusion.conv._conv_forward(levels[0], weights[0], fusion.conv.bias)
        for level, weight in zip(levels[1:], weights[1:], strict=True):
            if _is_mixing_first_cheaper(get_grid(level), size, self.channels):
                matrices = [
                    self.upsampling_table(_build_upsampling_matrix, source, target, self.align_corners, x.device)
                    for source, target in zip(get_grid(level), size, strict=True)
                ]
                x = x.add_(_convolve_upsampled(level, weight, *matrices))
            else:
                x = x.add_(F.conv2d(resize_bilinear(level, size, self.align_corners), weight, padding=1))
        x = fusion.norm(x) if fusion.with_norm else x
        return fusion.activate(x) if fusion.with_activation else x
