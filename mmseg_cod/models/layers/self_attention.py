"""Multi-head self-attention whose kernel is a submodule, so that ``mmseg_cod.export`` can replace it."""

from collections.abc import Iterable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


class DotProductAttention(nn.Module):
    """Scaled dot-product attention on (B, heads, N, d) tensors."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v)


class SelfAttention(nn.Module):
    """The attention of a timm ViT block, with the same parameters and state-dict keys."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.num_heads = attention.num_heads
        self.qkv, self.proj = attention.qkv, attention.proj
        self.kernel = DotProductAttention()

    def forward(self, x: Tensor, attn_mask: None = None, is_causal: bool = False) -> Tensor:
        """Map (B, N, C) tokens to the same shape. timm's block passes the other two arguments, which stay unset."""
        q, k, v = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(self.kernel(q, k, v).transpose(1, 2).flatten(2))


def replace_standard_attention(blocks: Iterable[Any]) -> None:
    """Use ``SelfAttention`` in each timm block whose attention has no parameters except its two projections."""
    for block in blocks:
        if {name.split(".")[0] for name, _ in block.attn.named_parameters()} == {"qkv", "proj"}:
            block.attn = SelfAttention(block.attn)
