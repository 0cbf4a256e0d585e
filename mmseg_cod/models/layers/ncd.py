"""The neighbor connection decoder of SINet-V2, and the partial decoder (Wu et al., CVPR 2019) behind it."""

import torch
from torch import Tensor, nn

from mmseg_cod.models.layers.conv import CB
from mmseg_cod.models.layers.maps import resize_bilinear


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Resize ``x`` to the size of ``reference``, with aligned corners as in SINet-V2."""
    return resize_bilinear(x, reference.shape[2:], align_corners=True)


class NCD(nn.Module):
    """Fuse three maps of ``channels`` channels into ``3 * channels`` at the shallow one's size, without ReLU.

    Given ``mid`` and ``deep`` of one size this is FSANet's NCD*, since nothing is left to upsample between
    them. With ``partial`` it is the partial decoder, where ``deep`` gates ``shallow`` directly.
    """

    def __init__(self, channels: int, partial: bool = False) -> None:
        super().__init__()
        self.partial = partial
        self.k1, self.k2, self.k3, self.k4 = (CB(channels, channels) for _ in range(4))
        self.k5, self.k6 = (CB(2 * channels, 2 * channels) for _ in range(2))
        self.k7, self.k8 = (CB(3 * channels, 3 * channels) for _ in range(2))

    def forward(self, shallow: Tensor, mid: Tensor, deep: Tensor) -> Tensor:
        deep = resize_like(deep, mid)
        m = self.k1(deep) * mid
        h = self.k2(resize_like(deep if self.partial else m, shallow)) * self.k3(resize_like(mid, shallow)) * shallow
        m2 = self.k5(torch.cat([m, self.k4(deep)], dim=1))
        return self.k8(self.k7(torch.cat([h, self.k6(resize_like(m2, shallow))], dim=1)))
