"""mmpretrain's Res2Net (Gao et al., TPAMI 2021) and ResNet, with the stem as one more output."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from mmpretrain.models.backbones.res2net import Bottle2neck, Res2Net
from mmpretrain.models.backbones.resnet import ResNet
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from mmseg_cod.checkpoints.pretrained import load_pretrained
from mmseg_cod.models.backbones.initialization import (
    InitConfig,
    apply_initializers,
    load_init_checkpoint,
    split_init_cfg,
)

# From the deep stem of the Res2Net authors' and timm's files to mmpretrain's.
_DEEP_STEM_KEYS = [
    (r"^conv1\.0\.", "stem.0.conv."),
    (r"^conv1\.1\.", "stem.0.bn."),
    (r"^conv1\.3\.", "stem.1.conv."),
    (r"^conv1\.4\.", "stem.1.bn."),
    (r"^conv1\.6\.", "stem.2.conv."),
    (r"^bn1\.", "stem.2.bn."),
]


@contextmanager
def _freeze_running_statistics(block: nn.Module) -> Iterator[None]:
    momenta = {norm: norm.momentum for norm in block.modules() if isinstance(norm, _BatchNorm)}
    for norm in momenta:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


def _run_checkpointed(block: nn.Module, x: Tensor) -> Tensor:
    """``block(x)`` with activation checkpointing. The recomputation does not update the running statistics."""
    return checkpoint(
        block, x, use_reentrant=False, context_fn=lambda: (nullcontext(), _freeze_running_statistics(block))
    )


@MODELS.register_module()
class FiveLevelResNet(ResNet):
    """ResNet with the outputs F1 to F5 of FSANet: the pooled stem and the four stages, strides 4, 4, 8, 16, 32.

    Args:
        weights: ``hf-hub:OWNER/NAME``, a URL or a file in timm's or torchvision's layout. None is random.
        depth: Number of layers.
        out_indices: Which of the five to return. (1, 2, 3, 4) are the usual four of other backbones.
        with_cp: Recompute each block in the backward pass, to save memory.
        init_cfg: ``Pretrained`` takes precedence over ``weights``. Other initializers apply only without either.
        resnet_args: Passed to mmpretrain's class: ``norm_cfg``, ``frozen_stages``, ``base_channels`` and so on.
    """

    def __init__(
        self,
        weights: str | None = None,
        depth: int = 50,
        out_indices: Sequence[int] = (0, 1, 2, 3, 4),
        with_cp: bool = False,
        init_cfg: InitConfig = None,
        **resnet_args: Any,
    ) -> None:
        super().__init__(depth=depth, zero_init_residual=False, **resnet_args)
        self.init_cfg = init_cfg
        self.weights, self.levels, self.recompute = weights, tuple(out_indices), with_cp

    def init_weights(self) -> None:
        rules = _DEEP_STEM_KEYS if self.deep_stem else []
        if pretrained_cfg := split_init_cfg(self.init_cfg)[0]:
            model_state = self.state_dict()
            load_init_checkpoint(self, pretrained_cfg, rules, model_state, list(model_state))
        elif self.weights is not None:
            load_pretrained(self, self.weights, rules)
        else:
            apply_initializers(self, self.init_cfg)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        x = self.stem(image) if self.deep_stem else self.relu(self.norm1(self.conv1(image)))
        levels = [x := self.maxpool(x)]
        for name in self.res_layers:
            for block in getattr(self, name):
                x = _run_checkpointed(block, x) if self.recompute and x.requires_grad else block(x)
            levels.append(x)
        return tuple(levels[index] for index in self.levels)


class _ChannelsLastBottle2neck(Bottle2neck):
    """mmpretrain's block, without the copies that take its branches out of the channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        *chunks, last = self.relu(self.norm1(self.conv1(x))).split(self.width, dim=1)
        first_of_stage = self.stage_type == "stage"
        branches: list[Tensor] = []
        for chunk, conv, norm in zip(chunks, self.convs, self.bns, strict=True):
            branches.append(self.relu(norm(conv(chunk + branches[-1] if branches and not first_of_stage else chunk))))
        branches.append(self.pool(last) if first_of_stage else last)
        out = self.drop_path(self.norm3(self.conv3(torch.cat(branches, dim=1))))
        return self.relu(out.add_(x if self.downsample is None else self.downsample(x)))


@MODELS.register_module()
class FiveLevelRes2Net(FiveLevelResNet, Res2Net):
    """Res2Net v1b (timm's ``res2net50d``), 26w x 4s by default. Takes the arguments of ``FiveLevelResNet``."""

    arch_settings = {depth: (_ChannelsLastBottle2neck, blocks) for depth, (_, blocks) in Res2Net.arch_settings.items()}
