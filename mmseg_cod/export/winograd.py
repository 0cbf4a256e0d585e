"""Training 3x3 convolutions on a CPU with Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each 6x6 input tile gives a 4x4 output
tile. Most of the gain is in the weight's gradient, which oneDNN computes at a third of the speed of the forward pass.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmseg_cod.models.precision import get_autocast_dtype

# The paper's B^T, G and A^T.
_INPUT_TRANSFORM = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_TRANSFORM = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])

_BLOCK_TILES_PER_THREAD = 128  # so that a block's transformed tiles stay in the processor's cache
_MIN_TILE_COUNT = 64  # with fewer tiles, transforming the kernel costs more than it saves
# The minimum of C * K / (C + K), the ratio of channel products to transforms, at which each pass is faster.
_MIN_FORWARD_RATIO, _MIN_BACKWARD_RATIO = 64, 16


def _count_tiles(x: Tensor) -> tuple[int, int]:
    return -(-x.shape[2] // 4), -(-x.shape[3] // 4)


def _split_into_tiles(x: Tensor, border: int) -> Tensor:
    """View a zero-padded (B, C, H, W) map as (side, side, B, rows, columns, C) tiles of side ``4 + 2 * border``."""
    padding = (0, 0, border, border + -x.shape[3] % 4, border, border + -x.shape[2] % 4)
    pixels, side = x.permute(0, 2, 3, 1), 4 + 2 * border
    pixels = F.pad(pixels, padding) if any(padding) else pixels
    return pixels.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _list_blocks(x: Tensor) -> Iterator[tuple[slice, ...]]:
    """Yield the indices of blocks of tiles: several whole images, or several tile rows of one image."""
    rows, columns = _count_tiles(x)
    row_step = max(_BLOCK_TILES_PER_THREAD * torch.get_num_threads() // columns, 1)
    image_step = max(row_step // rows, 1)
    for image, row in product(range(0, len(x), image_step), range(0, rows, row_step)):
        yield slice(None), slice(None), slice(image, image + image_step), slice(row, row + row_step)


def _transform_tiles(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply an (m, n) ``matrix`` to both axes of (n, n, ..., C) or (n * n, ..., C) tiles: (m * m, tile count, C)."""
    m, n = matrix.shape
    rows = (matrix @ tiles.reshape(n, -1)).view(m, n, -1)
    return torch.bmm(matrix.expand(m, m, n), rows).view(m * m, -1, tiles.shape[-1])


def _convolve(x: Tensor, weight: Tensor, output_gradient: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """Return ``conv2d(x, weight, padding=1)`` and, for its ``output_gradient``, the gradient of ``weight``."""
    (batch, _, height, width), (rows, columns) = x.shape, _count_tiles(x)
    kernel = _transform_tiles(_KERNEL_TRANSFORM, weight.permute(2, 3, 1, 0))  # (36, C, K)
    output = torch.empty(batch, len(weight), 4 * rows, 4 * columns, dtype=x.dtype, memory_format=torch.channels_last)
    input_tiles, output_tiles = _split_into_tiles(x, 1), _split_into_tiles(output, 0)
    gradient_tiles = None if output_gradient is None else _split_into_tiles(output_gradient, 0)
    kernel_gradient = torch.zeros_like(kernel)
    for block in _list_blocks(x):
        transformed = _transform_tiles(_INPUT_TRANSFORM, input_tiles[block])
        output_tiles[block] = _transform_tiles(_OUTPUT_TRANSFORM, transformed @ kernel).view_as(output_tiles[block])
        if gradient_tiles is not None:
            kernel_gradient.baddbmm_(transformed.mT, _transform_tiles(_OUTPUT_TRANSFORM.T, gradient_tiles[block]))
    output = output[..., :height, :width].contiguous(memory_format=torch.channels_last)
    if output_gradient is None:
        return output, None
    return output, _transform_tiles(_KERNEL_TRANSFORM.T, kernel_gradient).unflatten(0, (3, 3)).permute(3, 2, 0, 1)


def _compute_channel_ratio(weight: Tensor) -> float:
    return weight.shape[0] * weight.shape[1] / (weight.shape[0] + weight.shape[1])


class _WinogradConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        if _compute_channel_ratio(weight) < _MIN_FORWARD_RATIO:
            return F.conv2d(x, weight, padding=1)
        return _convolve(x, weight)[0].detach()  # autograd forbids in-place operations on a returned view

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        """The input's gradient is a convolution of ``gradient``, whose transformed tiles also give the weight's."""
        x, weight = ctx.saved_tensors
        input_gradient, weight_gradient = _convolve(
            gradient, weight.flip(2, 3).transpose(0, 1), x if ctx.needs_input_grad[1] else None
        )
        return input_gradient, None if weight_gradient is None else weight_gradient.flip(2, 3).transpose(0, 1)


class WinogradConv2d(nn.Conv2d):
    """For float32 training on a CPU. Other devices, dtypes, kernels and small layers use torch's convolution."""

    def _is_winograd_faster(self, x: Tensor, weight: Tensor) -> bool:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation, self.groups, self.padding_mode)
        return (
            x.is_cpu
            and x.requires_grad
            and x.ndim == 4
            and geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
            and _compute_channel_ratio(weight) >= _MIN_BACKWARD_RATIO
            and x[:, 0].numel() >= 16 * _MIN_TILE_COUNT
            and x.dtype == get_autocast_dtype(x.device) == torch.float32
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not self._is_winograd_faster(input, weight):
            return super()._conv_forward(input, weight, bias)
        output = _WinogradConvolution.apply(input, weight)
        return output if bias is None else output + bias[:, None, None]
