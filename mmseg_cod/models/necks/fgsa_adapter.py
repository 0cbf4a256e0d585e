"""FGSA-Net's frequency-guided spatial adapter (Sections III-C and III-D), wired as in its authors' code.

"Frequency-Guided Spatial Adaptation for Camouflaged Object Detection", IEEE TMM 27:72-83, 2025.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.utils import to_2tuple
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import InitConfig
from mmseg_cod.models.backbones.stepwise import STRIDE, StepwiseViT, resize_to_stride
from mmseg_cod.models.layers.conv import CBR
from mmseg_cod.models.layers.cross_attention import Extractor, Injector, init_adapter_layer
from mmseg_cod.models.layers.fgsattn import FGSAttn
from mmseg_cod.models.layers.maps import Grid, get_grid, resize_bilinear, split_levels, to_map, to_tokens
from mmseg_cod.models.layers.normalization import NormConfig, replace_batch_norms

PYRAMID_STRIDES = (8, 16, 32)


class FBNM(nn.Module):
    """Frequency-based nuances mining: a convolutional pyramid with FGSAttn on each level."""

    def __init__(
        self, width: int, embed_dims: int, build_attention: Callable[[int, int], nn.Module], injector: Injector
    ) -> None:
        super().__init__()
        widths = (width, 2 * width, 4 * width, 4 * width)
        self.stem = nn.Sequential(
            CBR(3, width, stride=2), CBR(width, width), CBR(width, width), nn.MaxPool2d(3, stride=2, padding=1)
        )
        self.convs = nn.ModuleList(CBR(widths[i], widths[i + 1], stride=2) for i in range(3))
        self.projections = nn.ModuleList(nn.Conv2d(channels, embed_dims, 1) for channels in widths[1:])
        self.apply(init_adapter_layer)
        self.attentions = nn.ModuleList(map(build_attention, widths[1:], PYRAMID_STRIDES))
        self.level_embed = nn.Parameter(torch.randn(3, embed_dims))
        self.injector = injector

    def forward(self, image: Tensor, x: Tensor, grids: Sequence[Grid]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the stem's stride-4 map, the pyramid's tokens, and the ViT's tokens after the injection."""
        a = stem = self.stem(image)
        levels = []
        for level in range(3):
            a = self.attentions[level](self.convs[level](a))
            tokens = to_tokens(self.projections[level](a))
            levels.append(tokens + self.level_embed[level].to(tokens.dtype))
        c = torch.cat(levels, dim=1)
        return stem, c, self.injector(x, c, grids)


class FBFE(nn.Module):
    """Frequency-based feature enhancement, after one group of ViT layers."""

    def __init__(self, attention: nn.Module, extractors: Sequence[Extractor], injector: Injector | None) -> None:
        super().__init__()
        self.attention, self.extractors, self.injector = attention, nn.ModuleList(extractors), injector

    def forward(self, x: Tensor, c: Tensor, grids: Sequence[Grid]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the enhanced ViT map, the new pyramid (Eq. 6), and the tokens for the next group (Eq. 7)."""
        tap = self.attention(to_map(x, grids[1]))
        x = to_tokens(tap)
        for extractor in self.extractors:
            c = extractor(c, x, grids)
        return tap, c, x if self.injector is None else self.injector(x, c, grids)


def _merge_levels(norms: nn.ModuleList, levels: Sequence[Tensor], taps: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(
        norm(level + resize_bilinear(tap.to(level.dtype), level.shape[2:]))
        for norm, level, tap in zip(norms, levels, taps, strict=True)
    )


class OutputPyramid(nn.Module):
    """Make the four output maps from the stem, the adapter's pyramid and the ViT's maps."""

    def __init__(self, stem_channels: int, embed_dims: int) -> None:
        super().__init__()
        self.stem_projection = nn.Conv2d(stem_channels, embed_dims, 1)
        self.up = nn.ConvTranspose2d(embed_dims, embed_dims, 2, stride=2)
        self.tap_projection: nn.Module = nn.Identity()  # folding moves the head's lateral convolution here
        self.norms = nn.ModuleList(nn.BatchNorm2d(embed_dims) for _ in range(4))
        self.apply(init_adapter_layer)

    def forward(self, stem: Tensor, levels: Sequence[Tensor], taps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [self.up(levels[0]).add_(self.stem_projection(stem)), *levels]
        return _merge_levels(self.norms, levels, [self.tap_projection(taps[0]), *taps[1:]])


class PlainStemPyramid(nn.Module):
    """``OutputPyramid`` without its costliest map: the stem's map is the output at stride 4."""

    def __init__(self, embed_dims: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm2d(embed_dims) for _ in PYRAMID_STRIDES)

    def forward(self, stem: Tensor, levels: Sequence[Tensor], taps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return stem, *_merge_levels(self.norms, levels, taps[1:])


@MODELS.register_module()
class FGSAAdapterNeck(BaseModule):
    """The adapter. It runs the ViT itself, and returns ``embed_dims``-wide maps at strides 4, 8, 16 and 32.

    Args:
        embed_dims: The ViT's width.
        img_size: The training input's side or (height, width), which sets the number of rings. Any size runs.
        num_groups: The paper's M. The ViT's layers are split into this many groups of K.
        stem_channels: Width of the convolutional stem.
        num_heads, num_points, value_ratio: Of the deformable cross-attention.
        ffn_ratio, drop_path_rate: Of the feed-forward network in each extraction.
        last_extractors: Extractions in the last FBFE.
        fgsattn: Arguments of every ``FGSAttn``: ``ring_width``, ``core``, ``gated``, ``detach_means``.
        fbnm_attention, fbfe_attention: Whether the module applies FGSAttn. With neither, this is ViT-Adapter.
        last_tap_only: Add the last group's ViT map to every output, not one group's to each. No config sets
            it, but stored ladder checkpoints do.
        plain_stem: Return the stem's map, ``stem_channels`` wide, at stride 4. For ``SubPixelHead``.
        with_cp: Recompute each FBFE in the backward pass, to save memory.
        norm_cfg: Replaces the batch norms.
        init_cfg: As for ``BaseModule``.
    """

    def __init__(
        self,
        embed_dims: int,
        img_size: int | Sequence[int],
        num_groups: int = 4,
        stem_channels: int = 64,
        num_heads: int = 16,
        num_points: int = 4,
        value_ratio: float = 0.5,
        ffn_ratio: float = 0.25,
        drop_path_rate: float = 0.0,
        last_extractors: int = 3,
        fgsattn: dict[str, Any] | None = None,
        fbnm_attention: bool = True,
        fbfe_attention: bool = True,
        last_tap_only: bool = False,
        plain_stem: bool = False,
        with_cp: bool = False,
        norm_cfg: NormConfig = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(init_cfg)
        self.embed_dims, self.with_cp = embed_dims, with_cp
        self.tapped_groups = [math.ceil((4 if last_tap_only else j) * num_groups / 4) - 1 for j in (1, 2, 3, 4)]
        self.wiring = {"tapped_groups": self.tapped_groups}
        height, width = (math.ceil(side / 32) * 32 for side in to_2tuple(img_size))

        def build_attention(channels: int, stride: int, enabled: bool = fbnm_attention) -> nn.Module:
            grid = (height // stride, width // stride)
            return FGSAttn(channels, grid, **(fgsattn or {})) if enabled else nn.Identity()

        sizes = (embed_dims, num_heads, num_points, value_ratio)
        self.fbnm = FBNM(stem_channels, embed_dims, build_attention, Injector(*sizes))
        self.fbfes = nn.ModuleList(
            FBFE(
                build_attention(embed_dims, STRIDE, fbfe_attention),
                [Extractor(*sizes, ffn_ratio, drop_path_rate) for _ in range(last_extractors if last else 1)],
                None if last else Injector(*sizes),
            )
            for last in [False] * (num_groups - 1) + [True]
        )
        self.output = PlainStemPyramid(embed_dims) if plain_stem else OutputPyramid(stem_channels, embed_dims)
        replace_batch_norms(self, norm_cfg)

    def init_weights(self) -> None:
        """Also initialize registered FGSAttn cores, which MMEngine does not reach below plain modules."""
        for layer in self.modules():
            if isinstance(layer, FGSAttn) and (initialize := getattr(layer.core, "init_weights", None)):
                initialize()
        super().init_weights()

    def check_backbone(self, vit: nn.Module) -> None:
        if not isinstance(vit, StepwiseViT):
            raise CODError(
                f"FGSAAdapterNeck needs one of mmseg_cod's ViTs as backbone, not {type(vit).__name__}. "
                "Set backbone=dict(type='TimmViT', model_name=..., weights=...), or use another neck."
            )
        if vit.embed_dims != self.embed_dims or vit.depth < len(self.fbfes):
            raise CODError(
                f"The backbone has {vit.depth} layers of width {vit.embed_dims}. Set the neck's embed_dims to that "
                "width, and its num_groups to at most that many layers."
            )

    def forward(
        self, image: Tensor, vit: StepwiseViT | None = None, embedding: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Encode a normalized (B, 3, H, W) image. ``embedding`` is ``vit.embed_image``, if the caller has it."""
        if vit is None:
            raise CODError("FGSAAdapterNeck runs between the ViT's layers. Set the model's type to 'CODSegmentor'.")
        image = resize_to_stride(image, PYRAMID_STRIDES[-1])
        grids = [get_grid(image, stride) for stride in PYRAMID_STRIDES]
        parts = [vit.num_prefix_tokens, math.prod(grids[1])]

        prefix, x = (vit.embed_image(image) if embedding is None else embedding).split(parts, dim=1)
        stem, c, x = self.fbnm(image, x, grids)
        taps, start = [], 0
        for fbfe, stop in zip(self.fbfes, vit.get_group_ends(len(self.fbfes)), strict=True):
            tokens = torch.cat([prefix, x], dim=1) if vit.num_prefix_tokens else x
            prefix, x = vit.run_layers(tokens, grids[1], start, stop).split(parts, dim=1)
            if self.with_cp and self.training:
                tap, c, x = checkpoint(fbfe, x.contiguous(), c, grids, use_reentrant=False)
            else:
                tap, c, x = fbfe(x.contiguous(), c, grids)
            taps.append(tap)
            start = stop
        return self.output(stem, split_levels(c, grids), [taps[group] for group in self.tapped_groups])
