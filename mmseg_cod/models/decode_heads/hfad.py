"""FSANet's hierarchical feature aggregation decoder (Section 3.4), and the decoder of its ablation #3."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.decode_heads.multilevel import MultiLevelHead, build_projection
from mmseg_cod.models.layers.conv import CBR
from mmseg_cod.models.layers.ncd import NCD, resize_like
from mmseg_cod.models.layers.normalization import replace_batch_norms


class _CascadeHead(MultiLevelHead):
    """A head that brings ``level_count`` maps to ``width`` channels each, and ends with all their channels."""

    def __init__(self, width: int | None, level_count: int, head_args: dict[str, Any]) -> None:
        head_args = {"dropout_ratio": 0.0, "init_cfg": None, **head_args}
        in_channels, channels = head_args.pop("in_channels", None), head_args.pop("channels", None)
        width = width or (max(channels // level_count, 1) if channels else 32)
        if channels not in (None, level_count * width):
            raise CODError(
                f"{type(self).__name__} concatenates {level_count} maps of width={width}, but channels is {channels}. "
                f"Set channels={level_count * width}, or remove it."
            )
        super().__init__(level_count, in_channels or width, level_count * width, head_args)
        self.width = width
        self.projections = nn.ModuleList(build_projection(level_width, width) for level_width in self.in_channels)

    def _project_inputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [project(x) for project, x in zip(self.projections, self._transform_inputs(inputs), strict=True)]


@MODELS.register_module()
class HFADHead(_CascadeHead):
    """Decode P1 to P4, of ``width`` channels each, into logits M at stride 4.

    ``head_args`` are those of ``BaseDecodeHead``. ``width`` is ``channels / 4`` if that is given, otherwise 32.
    ``in_channels`` defaults to ``width``; a level of another width gets a 1x1 convolution.
    """

    def __init__(self, width: int | None = None, **head_args: Any) -> None:
        super().__init__(width, 4, head_args)
        width = self.width
        self.p4_for_s3, self.p4_for_s2, self.p4_for_s1, self.p4_for_cat = (CBR(width, width) for _ in range(4))
        self.p3_up, self.p2_for_s1 = CBR(width, width), CBR(width, width)
        self.cat3, self.cat2, self.cat1 = (CBR(k * width, k * width) for k in (2, 3, 4))
        replace_batch_norms(self, self.norm_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        p1, p2, p3, p4 = self._project_inputs(inputs)
        p2 = resize_like(p2, p1)  # stock backbones have P2 at stride 8
        p4_x2, p4_x4 = resize_like(p4, p3), resize_like(p4, p2)
        # Eq. 3
        p3_up = self.p3_up(resize_like(p3, p2))
        s3 = self.p4_for_s3(p4_x2) * p3
        s2 = self.p4_for_s2(p4_x4) * p3_up * p2
        s1 = self.p4_for_s1(p4_x4) * p3_up * self.p2_for_s1(p2) * p1
        # Eq. 4
        s3_cat = torch.cat([s3, self.p4_for_cat(p4_x2)], dim=1)
        s2_cat = torch.cat([s2, self.cat3(resize_like(s3_cat, s2))], dim=1)
        s1_cat = torch.cat([s1, self.cat2(s2_cat)], dim=1)
        return self.cls_seg(self.cat1(s1_cat))


@MODELS.register_module()
class PartialDecoderHead(_CascadeHead):
    """Decode P2 to P4 into logits at stride 4 with the partial decoder (PD). Arguments as for ``HFADHead``."""

    def __init__(self, width: int | None = None, **head_args: Any) -> None:
        super().__init__(width, 3, head_args)
        self.decoder = NCD(self.width, partial=True)
        replace_batch_norms(self, self.norm_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.cls_seg(self.decoder(*self._project_inputs(inputs)))
