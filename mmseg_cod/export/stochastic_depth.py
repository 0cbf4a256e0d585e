"""Stochastic depth that does not compute a residual branch for the samples that drop it."""

from typing import Any

from timm.models.vision_transformer import Block
from torch import Tensor, nn


def _add_branch(x: Tensor, branch: nn.Module, drop_path: nn.Module) -> Tensor:
    """``x + drop_path(branch(x))`` for (B, N, C) tokens, with the same random numbers."""
    scales = drop_path(x.new_ones(len(x), 1, 1))
    kept_indices = scales.flatten().nonzero()[:, 0]
    if len(kept_indices) == 0:
        if not any(parameter.requires_grad for parameter in branch.parameters()):
            return x
        kept_indices = kept_indices.new_zeros(1)  # the optimizer and DDP need gradients of zero, not None
    if len(kept_indices) == len(x):
        return x.addcmul(branch(x), scales)
    update = branch(x.index_select(0, kept_indices)) * scales[kept_indices]
    return x.to(update.dtype).index_add(0, kept_indices, update)


class SampleSkippingBlock(Block):
    """timm's ViT block, for training on a CPU. On a GPU, reading the random mask would wait for the device."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs or not (self.training and x.is_cpu) or isinstance(self.drop_path1, nn.Identity):
            return super().forward(x, *args, **kwargs)
        x = _add_branch(x, nn.Sequential(self.norm1, self.attn, self.ls1), self.drop_path1)
        return _add_branch(x, nn.Sequential(self.norm2, self.mlp, self.ls2), self.drop_path2)
