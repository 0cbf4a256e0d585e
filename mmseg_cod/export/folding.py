"""Folding batch norms, layer scales and LoRA updates into the adjacent weights, for inference.

Each fold assigns new tensors and modifies none in place, because a model and its copy share their frozen tensors.
"""

from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmseg.models.decode_heads import UPerHead
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mmseg_cod.export.linear import build_linear
from mmseg_cod.export.winograd import WinogradConv2d
from mmseg_cod.models.backbones.resnets import FiveLevelResNet
from mmseg_cod.models.backbones.stepwise import StepwiseViT
from mmseg_cod.models.layers.conv import CB
from mmseg_cod.models.layers.replacement import replace_layers
from mmseg_cod.models.layers.tuning import AdaptedMLP, LoRALinear
from mmseg_cod.models.necks.fgsa_adapter import OutputPyramid
from mmseg_cod.models.segmentors.cod_segmentor import CODSegmentor

_FOLDABLE_CONV_TYPES = (nn.Conv2d, WinogradConv2d)  # another subclass may not be linear in its weight


def _has_running_statistics(norm: nn.Module) -> bool:
    """Whether ``norm`` is a fixed affine map at inference: BN, SyncBN or MMEngine's reverted SyncBN, but not GN."""
    return isinstance(norm, _BatchNorm) and norm.running_var is not None


def _fold_batch_norm(root: nn.Module, conv_path: str, norm_path: str) -> None:
    conv: Any = root.get_submodule(conv_path)
    norm: Any = root.get_submodule(norm_path)
    if type(conv) in _FOLDABLE_CONV_TYPES and _has_running_statistics(norm):
        for path, layer in ((conv_path, fuse_conv_bn_eval(conv, norm)), (norm_path, nn.Identity())):
            parent, _, name = path.rpartition(".")
            setattr(root.get_submodule(parent), name, layer)


def _fold_resnet(resnet: FiveLevelResNet) -> None:
    """mmpretrain gives a convolution and its batch norm the same index. The deep stem consists of ``ConvModule``."""
    for name, layer in list(resnet.named_modules()):
        parent, _, index = name.rpartition(".")
        if isinstance(layer, nn.Conv2d) and not name.startswith("stem"):
            norm_path = f"{parent}.{int(index) + 1}" if parent.endswith("downsample") else name.replace("conv", "bn")
            _fold_batch_norm(resnet, name, norm_path)


class _DeferredLinear(LoRALinear):
    """Merges its LoRA updates and the following layer scale on every call, so a graph keeps the original tensors."""

    def __init__(self, layer: nn.Module, *layer_scales: Any) -> None:
        super().__init__(layer, dict(layer.named_children()))
        self._layer_scales = layer_scales  # not registered, so that each gamma has only its state-dict name

    def compute_parameters(self) -> tuple[Tensor, Tensor | None]:
        weight = self.add_updates(self.weight, 0, lambda update: update[2].weight @ update[0].weight)
        bias = self.bias
        for scale in self._layer_scales:
            weight, bias = weight * scale.gamma[:, None], None if bias is None else bias * scale.gamma
        return weight, bias

    def merge_parameters(self) -> nn.Linear:
        return build_linear(nn.Linear, *(None if t is None else nn.Parameter(t) for t in self.compute_parameters()))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, *self.compute_parameters())


def _fold_vit(vit: StepwiseViT, merge_weights: bool) -> None:
    replace_layers(vit.blocks, LoRALinear, _DeferredLinear)
    for block in vit.blocks:
        for scale_name, branch, name in (("ls1", block.attn, "proj"), ("ls2", block.mlp, "fc2")):
            gamma = getattr(getattr(block, scale_name, None), "gamma", None)
            if gamma is not None and not isinstance(branch, AdaptedMLP):
                identity = nn.Identity()
                identity.gamma = gamma
                setattr(block, scale_name, identity)
                setattr(branch, name, _DeferredLinear(getattr(branch, name), identity))
    if merge_weights:
        replace_layers(vit.blocks, _DeferredLinear, _DeferredLinear.merge_parameters)


def _fuse_lateral_conv(pyramid: Any, conv: nn.Conv2d) -> None:
    """Move the 1x1 convolution that reads the stride-4 output of an ``OutputPyramid`` into the pyramid.

    That output is linear in its three sources, so the convolution can apply to those, which are smaller.
    """
    norm, up, stem_projection = pyramid.norms[0], pyramid.up, pyramid.stem_projection
    mix = conv.weight.flatten(1) * (norm.weight / (norm.running_var + norm.eps).sqrt())
    offset = up.bias + stem_projection.bias - norm.running_mean
    bias = mix @ offset + conv.weight.flatten(1) @ norm.bias + (0 if conv.bias is None else conv.bias)
    up.weight, up.bias = nn.Parameter(torch.einsum("oc,ichw->iohw", mix, up.weight)), None
    stem_projection.weight = nn.Parameter(torch.einsum("oc,cihw->oihw", mix, stem_projection.weight))
    stem_projection.bias = nn.Parameter(bias)
    conv.weight, conv.bias = nn.Parameter(mix[:, :, None, None]), None
    pyramid.tap_projection, pyramid.norms[0] = conv, nn.Identity()


@torch.no_grad()
def fold_segmentor(model: CODSegmentor, merge_weights: bool) -> None:
    """Fold ``model`` in place. Without ``merge_weights``, the parameters of its ViTs keep their names and values."""
    model.eval()
    model.auxiliary_head = None
    for module in list(model.modules()):
        if isinstance(module, ConvModule) and module.with_norm and module.order[:2] == ("conv", "norm"):
            _fold_batch_norm(module, "conv", module.norm_name)
        elif isinstance(module, CB):
            _fold_batch_norm(module, "0", "1")
        elif isinstance(module, FiveLevelResNet) and any(map(_has_running_statistics, module.modules())):
            _fold_resnet(module)
        elif isinstance(module, StepwiseViT):
            _fold_vit(module, merge_weights)

    pyramid, head = getattr(getattr(model, "neck", None), "output", None), model.decode_head
    if isinstance(pyramid, OutputPyramid) and isinstance(head, UPerHead) and list(head.in_index) == [0, 1, 2, 3]:
        lateral, norm = head.lateral_convs[0], pyramid.norms[0]
        if type(lateral.conv) in _FOLDABLE_CONV_TYPES and _has_running_statistics(norm) and norm.affine:
            _fuse_lateral_conv(pyramid, lateral.conv)
            lateral.conv = nn.Identity()
