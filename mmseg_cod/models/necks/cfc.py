"""FSANet's neck: spatial detail mining and cross-scale feature combination (Sections 3.2 and 3.3).

"Features Split and Aggregation Network for Camouflaged Object Detection", J. Imaging 10(1):24, 2024.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import InitConfig
from mmseg_cod.models.layers.conv import CBR
from mmseg_cod.models.layers.ncd import NCD, resize_like
from mmseg_cod.models.layers.normalization import NormConfig, replace_batch_norms
from mmseg_cod.models.layers.tem import TEM


class SDM(nn.Module):
    """Spatial detail mining."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.refine1, self.refine2 = CBR(channels, channels), CBR(channels, channels)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), CBR(2 * channels, 2 * channels, 1))
        self.project = CBR(2 * channels, channels)

    def forward(self, c1: Tensor, c2: Tensor) -> Tensor:
        """Fuse two (B, C, H/4, W/4) maps into P1, of the same shape (Eq. 1)."""
        r1 = c1 * c2 + c1
        r2 = r1 + c2
        rc = torch.cat([self.refine1(r1), self.refine2(r2)], dim=1)
        return self.project(rc * self.gate(rc))


@MODELS.register_module()
class CFCNeck(BaseModule):
    """Turn the backbone's F1 to F5 into P1 to P4, of ``channels`` channels at strides 4, 4, 8 and 16.

    Args:
        in_channels: Of F1 to F5. With the four levels of a stock backbone, the first is both F1 and F2.
        channels: Of every map after the backbone.
        p1: What P1 is: the SDM's output, F1 after its convolution (``plain``), or left out (``none``)
            for a decoder of three inputs. Then the neck returns P2 to P4.
        with_tem: Without, a 3x3 convolution replaces each TEM.
        side_join: Multiply each NCD* by its own level's TEM (``many_to_many``), all by the deepest
            (``one_to_many``), or by nothing (``none``).
        shallow_input: What the two deeper NCD* take from the level below: its TEM as in Eq. 2
            (``tem``), or its convolution as in the paper's prose (``conv``).
        norm_cfg: Replaces the batch norms.
        init_cfg: As for ``BaseModule``.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (64, 256, 512, 1024, 2048),
        channels: int = 32,
        p1: Literal["sdm", "plain", "none"] = "sdm",
        with_tem: bool = True,
        side_join: Literal["many_to_many", "one_to_many", "none"] = "many_to_many",
        shallow_input: Literal["tem", "conv"] = "tem",
        norm_cfg: NormConfig = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(init_cfg)
        if not isinstance(in_channels, Sequence) or len(in_channels) not in (4, 5):
            raise CODError(
                f"CFCNeck takes four or five levels, but in_channels is {in_channels}. Give the backbone "
                "out_indices=(0, 1, 2, 3), and list their widths, as in in_channels=(256, 512, 1024, 2048)."
            )
        for name, value, choices in (
            ("p1", p1, ("sdm", "plain", "none")),
            ("side_join", side_join, ("many_to_many", "one_to_many", "none")),
            ("shallow_input", shallow_input, ("tem", "conv")),
        ):
            if value not in choices:
                raise CODError(f"CFCNeck has no {name}={value!r}. Choose from {', '.join(choices)}.")
        self.in_channels = list(in_channels)
        self.side_join, self.shallow_input = side_join, shallow_input
        self.wiring = {"side_join": side_join, "shallow_input": shallow_input}
        self.conv1 = None if p1 == "none" else CBR(in_channels[0], channels)
        self.sdm = SDM(channels) if p1 == "sdm" else None
        self.convs = nn.ModuleList(CBR(width, channels) for width in in_channels[-4:])
        self.tems = nn.ModuleList((TEM if with_tem else CBR)(width, channels) for width in in_channels[-3:])
        self.ncds = nn.ModuleList(NCD(channels) for _ in range(3))
        self.projections = nn.ModuleList(nn.Conv2d(3 * channels, channels, 1) for _ in range(3))
        replace_batch_norms(self, norm_cfg)

    def _arrange_inputs(self, features: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return (B, C, h, w) maps. Some timm models, such as Swin, give (B, h, w, C)."""
        for maps in (features, [f.movedim(-1, 1) for f in features]):
            widths = [f.shape[1] for f in maps if f.ndim == 4]
            if widths[-4:] == self.in_channels[-4:] and (self.conv1 is None or widths[0] == self.in_channels[0]):
                return maps
            if widths[-4:] == self.in_channels:  # the last four of more levels
                return maps[-4:]
        raise CODError(
            f"CFCNeck has in_channels={self.in_channels}, but the backbone's outputs have the shapes "
            f"{[tuple(f.shape[1:]) for f in features]}. Set the backbone's out_indices to four levels of 2D maps, "
            "and in_channels to their widths."
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        features = self._arrange_inputs(features)
        c2, c3, c4, c5 = (conv(f) for conv, f in zip(self.convs, features[-4:], strict=True))
        t3, t4, t5 = (tem(f) for tem, f in zip(self.tems, features[-3:], strict=True))
        shallow = (c2, t3, t4) if self.shallow_input == "tem" else (c2, c3, c4)

        outputs = []
        if self.conv1 is not None:
            c1 = resize_like(self.conv1(features[0]), c2)
            outputs.append(c1 if self.sdm is None else self.sdm(c1, c2))
        for level, (c, t) in enumerate([(c3, t3), (c4, t4), (c5, t5)]):  # Eq. 2
            n = self.projections[level](self.ncds[level](shallow[level], c, t))
            if self.side_join != "none":
                n = n * resize_like(t if self.side_join == "many_to_many" else t5, n)
            outputs.append(n)
        return tuple(outputs)
