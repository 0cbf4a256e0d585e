"""A transposed convolution as a matrix product. On a CPU, oneDNN's backward pass of it is several times slower."""

import torch.nn.functional as F
from torch import Tensor, nn


class MatmulConvTranspose2d(nn.ConvTranspose2d):
    """For training on a CPU, if each input pixel maps to its own patch. Other cases use torch's operator."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        geometry = (self.stride, self.padding, self.output_padding, self.dilation, self.groups)
        has_disjoint_patches = geometry == (self.kernel_size, (0, 0), (0, 0), (1, 1), 1) and output_size is None
        if not (has_disjoint_patches and input.is_cpu and input.requires_grad and input.ndim == 4):
            return super().forward(input, output_size)
        rows, columns = self.kernel_size
        bias = None if self.bias is None else self.bias.repeat(rows * columns)
        patches = F.linear(input.permute(0, 2, 3, 1), self.weight.permute(2, 3, 1, 0).flatten(0, 2), bias)
        pixels = patches.unflatten(3, (rows, -1)).transpose(2, 3)  # (B, H, rows, W, columns * K)
        return pixels.reshape(len(input), input.shape[2] * rows, input.shape[3] * columns, -1).permute(0, 3, 1, 2)
