"""Attention in bfloat16 on CPUs without AMX, where torch's fused kernel does not use the bfloat16 instructions."""

from typing import Any

import torch
from torch import Tensor

from mmseg_cod.models.layers.self_attention import DotProductAttention
from mmseg_cod.models.precision import has_cpu_feature

_MAX_QUERIES = 1536  # per product, so that the scores stay in the processor's cache


def _split_rows(count: int) -> list[slice]:
    blocks = -(-count // _MAX_QUERIES)
    step = -(-count // blocks)
    return [slice(start, start + step) for start in range(0, count, step)]


class _PerHeadAttention(torch.autograd.Function):
    """softmax(q k^T) v on (heads, N, d) tensors, one head at a time, without keeping the scores."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        ctx.save_for_backward(q, k, v)
        out = torch.empty_like(q)
        for head in range(len(q)):
            for rows in _split_rows(q.shape[1]):
                torch.mm((q[head, rows] @ k[head].T).softmax(-1), v[head], out=out[head, rows])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = ctx.saved_tensors
        grad = grad.contiguous()
        grad_q = torch.empty_like(q)
        # Transposed, so that no product has to transpose an (N, N) matrix.
        grad_k, grad_v = q.new_zeros(2, len(q), q.shape[2], q.shape[1])
        for head in range(len(q)):
            for rows in _split_rows(q.shape[1]):
                weights = (q[head, rows] @ k[head].T).softmax(-1)
                scores = torch._softmax_backward_data(grad[head, rows] @ v[head].T, weights, -1, q.dtype)
                torch.mm(scores, k[head], out=grad_q[head, rows])
                grad_k[head] += q[head, rows].T.contiguous() @ scores
                grad_v[head] += grad[head, rows].T.contiguous() @ weights
        return grad_q, grad_k.mT, grad_v.mT


class BFloat16CPUAttention(DotProductAttention):
    """Other devices, other dtypes and short sequences use torch's kernel."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not (q.is_cpu and q.dtype == torch.bfloat16 and q.shape[2] >= 256) or has_cpu_feature("amx_tile"):
            return super().forward(q, k, v)
        # Softmax is invariant to a vector common to all keys. Subtracting it reduces the scores' rounding error.
        k = k - k.detach().mean(2, keepdim=True)
        heads = [part.flatten(0, 1).contiguous() for part in (q * q.shape[-1] ** -0.5, k, v)]
        return _PerHeadAttention.apply(*heads).view(q.shape)
