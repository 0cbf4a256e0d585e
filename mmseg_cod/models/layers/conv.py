"""Convolution with batch normalization."""

from torch import nn


class CB(nn.Sequential):
    """A convolution without bias that keeps the size (at stride 1), then batch normalization."""

    def __init__(
        self, in_channels: int, channels: int, kernel: int | tuple[int, int] = 3, stride: int = 1, dilation: int = 1
    ) -> None:
        rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (rows // 2 * dilation, columns // 2 * dilation)
        super().__init__(
            nn.Conv2d(in_channels, channels, kernel, stride, padding, dilation, bias=False), nn.BatchNorm2d(channels)
        )


class CBR(CB):
    """The papers' Conv + BN + ReLU."""

    def __init__(self, in_channels: int, channels: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(in_channels, channels, kernel, stride)
        self.append(nn.ReLU(inplace=True))
