"""A small head that unfolds each coarse cell into its pixels. Not from the papers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_cod.models.decode_heads.multilevel import MultiLevelHead, build_projection
from mmseg_cod.models.layers.conv import CBR
from mmseg_cod.models.layers.maps import get_grid, resize_bilinear
from mmseg_cod.models.layers.normalization import replace_batch_norms


def _build_subpixel_conv(in_channels: int, channels: int, factor: int) -> nn.Conv2d:
    """A 1x1 convolution whose ``factor ** 2`` sub-pixels start equal, so that the initialization adds no grid.

    This is ICNR (Aitken et al., "Checkerboard artifact free sub-pixel convolution", 2017).
    """
    conv = nn.Conv2d(in_channels, channels * factor**2, 1)
    for parameter in conv.parameters():
        parameter.data.copy_(parameter.data[:channels].repeat_interleave(factor**2, dim=0))
    return conv


def _suppress_grid(logits: Tensor, amplitude: float) -> Tensor:
    """Remove ripples below about ``amplitude``, and keep edges. The 4x4 mean cancels periods of 2 and 4."""
    detail = logits - F.avg_pool2d(F.avg_pool2d(F.pad(logits, (2,) * 4, mode="replicate"), 4, 1), 2, 1)
    return logits - detail * torch.exp(-((detail / amplitude) ** 2))


@MODELS.register_module()
class SubPixelHead(MultiLevelHead):
    """Decode maps at strides 4, 8, 16 and 32. Maps at other strides are resized.

    A ViT's token knows where in its patch an edge runs. Sub-pixel convolutions (Shi et al., CVPR 2016) read that
    out, where interpolation would blur it, and only ``channels`` maps ever exist at stride 4.

    Args:
        grid_amplitude: In evaluation, a one-logit head removes ripples below about this many logits, which the
            sub-pixel convolutions leave as a grid in uncertain regions. 0 keeps them.

    The other arguments are those of ``BaseDecodeHead``.
    """

    def __init__(
        self, in_channels: int | Sequence[int], channels: int, grid_amplitude: float = 0.0, **base_args: Any
    ) -> None:
        super().__init__(4, in_channels, channels, base_args)
        self.grid_amplitude = grid_amplitude if self.out_channels == 1 else 0.0
        in_channels = list(self.in_channels)
        self.context = CBR(in_channels[2], in_channels[2])
        self.unfold8 = _build_subpixel_conv(in_channels[1], channels, 2)
        self.unfold16 = _build_subpixel_conv(in_channels[2], channels, 4)
        self.refine = nn.Sequential(CBR(channels + in_channels[0], channels), CBR(channels, channels))
        self.project32 = build_projection(in_channels[3], in_channels[2])
        replace_batch_norms(self, self.norm_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Logits at stride 4."""
        f4, f8, f16, f32 = self._transform_inputs(inputs)
        f16 = f16 + resize_bilinear(self.project32(f32), get_grid(f16), self.align_corners)
        f16 = f16 + self.context(f16)
        x16, x8 = F.pixel_shuffle(self.unfold16(f16), 4), F.pixel_shuffle(self.unfold8(f8), 2)
        x16, x8 = (resize_bilinear(x, get_grid(f4), self.align_corners) for x in (x16, x8))
        x = x16 + x8
        logits = self.cls_seg(x + self.refine(torch.cat([x, f4], dim=1)))
        return (
            _suppress_grid(logits.float(), self.grid_amplitude) if self.grid_amplitude and not self.training else logits
        )
