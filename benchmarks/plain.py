"""The baseline: our networks with the same weights, run the way research code runs them.

Float32, eager, NCHW, `nn.Linear`, unfused attention, `grid_sample`, MMSegmentation's `UPerHead`, mmpretrain's
Res2Net block, and `avg_pool2d` in the loss. In the baseline's favour, it recomputes no activations, and it keeps our
FGSAttn, which has no Python loops, and our cached position embeddings and ring labels.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.models.backbones.res2net import Bottle2neck
from mmseg.models.decode_heads import UPerHead
from torch import Tensor, nn

from mmseg_cod.export.caching import CachedTable
from mmseg_cod.models import CODSegmentor, FGSAAdapterNeck
from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.deformable_attention import DeformableAttention
from mmseg_cod.models.layers.maps import Grid
from mmseg_cod.models.layers.replacement import replace_layers
from mmseg_cod.models.layers.self_attention import SelfAttention


class UnfusedAttention(SelfAttention):
    def forward(self, x: Tensor, attn_mask: None = None, is_causal: bool = False) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        weights = ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1)
        return self.proj((weights @ v).transpose(1, 2).flatten(2))


class GridSampleAttention(DeformableAttention):
    def forward(self, query: Tensor, query_grids: Sequence[Grid], source: Tensor, grids: Sequence[Grid]) -> Tensor:
        heads, levels, points = self.layout
        batch, count, _ = query.shape
        steps = [[(torch.arange(n, device=query.device) + 0.5) / n for n in grid] for grid in query_grids]
        centers = torch.cat([torch.cartesian_prod(*pair).flip(1) for pair in steps])
        offsets = (
            self.sampling_offsets(query).view(batch, count, heads, levels, points, 2).transpose(1, 2).flatten(0, 1)
        )
        weights = self.attention_weights(query).view(batch, count, heads, -1).softmax(-1).transpose(1, 2).flatten(0, 1)
        samples = []
        for level, value in enumerate(self.value_proj(source).split([h * w for h, w in grids], dim=1)):
            positions = centers[:, None] + offsets[:, :, level] / query.new_tensor(grids[level][::-1])
            maps = value.mT.reshape(batch * heads, -1, *grids[level])
            samples.append(F.grid_sample(maps, 2 * positions - 1, align_corners=False))
        summed = (torch.cat(samples, dim=-1) * weights[:, None]).sum(-1)
        return self.output_proj(summed.view(batch, -1, count).mT)


def compute_reference_loss(z: Tensor, y: Tensor) -> Tensor:
    """Weighted BCE + weighted IoU of (B, 1, H, W) logits and masks."""
    w = 1 + 5 * (F.avg_pool2d(y, 31, 1, 15) - y).abs()
    bce = (w * F.binary_cross_entropy_with_logits(z, y, reduction="none")).sum((2, 3)) / w.sum((2, 3))
    p = z.sigmoid()
    intersection, total = (w * p * y).sum((2, 3)), (w * (p + y)).sum((2, 3))
    return (bce + 1 - (intersection + 1) / (total - intersection + 1)).mean()


class PlainNetwork(nn.Module):
    """Modifies ``model`` in place: each optimized layer becomes its baseline implementation."""

    def __init__(self, model: CODSegmentor) -> None:
        super().__init__()
        swaps = {UPerHead: UPerHead, Bottle2neck: Bottle2neck}
        swaps |= {SelfAttention: UnfusedAttention, DeformableAttention: GridSampleAttention}
        for module in model.modules():
            for layer_type, baseline_type in swaps.items():
                if isinstance(module, layer_type):
                    module.__class__ = baseline_type
        replace_layers(model, ConstantTable, lambda _: CachedTable())
        model.neck.with_cp = False
        self.model: Any = model.to(memory_format=torch.contiguous_format)

    def compute_logits(self, bgr: Tensor, heads: Sequence[nn.Module]) -> list[Tensor]:
        model = self.model
        image = (bgr.flip(1) - model.data_preprocessor.mean) / model.data_preprocessor.std
        if isinstance(model.neck, FGSAAdapterNeck):
            features = [level.contiguous() for level in model.neck(image, model.backbone)]
        else:
            features = model.neck(model.backbone(image))
        return [F.interpolate(head(features), image.shape[2:], mode="bilinear") for head in heads]

    def forward(self, bgr: Tensor) -> Tensor:
        """The probabilities for a (B, 3, H, W) uint8 batch."""
        return self.compute_logits(bgr, [self.model.decode_head])[0].sigmoid()

    def compute_loss(self, bgr: Tensor, masks: Tensor) -> Tensor:
        heads = list(self.model.get_heads().values())
        maps = zip(heads, self.compute_logits(bgr, heads), strict=True)
        return torch.stack([head.loss_decode.loss_weight * compute_reference_loss(z, masks) for head, z in maps]).sum()
