"""The interface through which an adapter runs between the layers of any ViT."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmseg_cod.models.backbones.initialization import InitConfig
from mmseg_cod.models.layers.maps import Grid, get_grid, to_map

STRIDE = 16


def resize_to_stride(image: Tensor, stride: int) -> Tensor:
    """Stretch (B, 3, H, W) to the next multiples of ``stride``. Unlike padding, this keeps outputs aligned."""
    size = tuple(-(-side // stride) * stride for side in get_grid(image))
    return image if size == get_grid(image) else F.interpolate(image, size, mode="bilinear", align_corners=False)


class StepwiseViT(BaseModule, ABC):
    """A ViT that runs layer by layer. Tokens are (B, num_prefix_tokens + h * w, embed_dims), at stride 16.

    ``forward`` makes it a standard MMSegmentation backbone, with one map per quarter of its layers.
    """

    embed_dims: int
    num_prefix_tokens: int
    blocks: nn.ModuleList | nn.Sequential

    def __init__(self, with_cp: bool, init_cfg: InitConfig = None) -> None:
        super().__init__(init_cfg)
        self.with_cp = with_cp

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @abstractmethod
    def embed_image(self, image: Tensor) -> Tensor:
        """Convert a normalized (B, 3, 16 h, 16 w) image into the tokens that enter the first layer."""

    def run_layer(self, index: int, tokens: Tensor, grid: Grid) -> Tensor:
        return self.blocks[index](tokens)

    def run_layers(self, tokens: Tensor, grid: Grid, start: int, stop: int) -> Tensor:
        """Run layers ``start`` to ``stop - 1``."""
        for index in range(start, stop):
            if self.with_cp and self.training:
                tokens = checkpoint(self.run_layer, index, tokens, grid, use_reentrant=False)
            else:
                tokens = self.run_layer(index, tokens, grid)
        return tokens

    def get_group_ends(self, groups: int) -> list[int]:
        """The number of layers run after each of ``groups`` equal groups."""
        return [self.depth * (group + 1) // groups for group in range(groups)]

    def compute_taps(self, tokens: Tensor, grid: Grid, ends: Sequence[int], start: int = 0) -> list[Tensor]:
        """Continue from layer ``start``, and return the tokens after each of ``ends`` layers."""
        taps = []
        for stop in ends:
            taps.append(tokens := self.run_layers(tokens, grid, start, stop))
            start = stop
        return taps

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Four (B, embed_dims, H / 16, W / 16) maps, before any final norm."""
        image = resize_to_stride(image, STRIDE)
        grid = get_grid(image, STRIDE)
        taps = self.compute_taps(self.embed_image(image), grid, self.get_group_ends(4))
        return tuple(to_map(tap[:, self.num_prefix_tokens :].contiguous(), grid) for tap in taps)
