"""The neck of FGSA-Net's baselines in Table II, which have no adapter stream."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_cod.models.backbones.initialization import InitConfig
from mmseg_cod.models.layers.normalization import NormConfig, replace_batch_norms


@MODELS.register_module()
class SimplePyramidNeck(BaseModule):
    """Bring a ViT's four (B, embed_dims, H/16, W/16) maps to strides 4, 8, 16 and 32."""

    def __init__(self, embed_dims: int, norm_cfg: NormConfig = None, init_cfg: InitConfig = None) -> None:
        super().__init__(init_cfg)
        first, second, third = (nn.ConvTranspose2d(embed_dims, embed_dims, 2, stride=2) for _ in range(3))
        to_stride_4 = nn.Sequential(first, nn.BatchNorm2d(embed_dims), nn.GELU(), second)
        self.levels = nn.ModuleList([to_stride_4, third, nn.Identity(), nn.MaxPool2d(2, ceil_mode=True)])
        replace_batch_norms(self, norm_cfg)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(level(x) for level, x in zip(self.levels, features, strict=True))
