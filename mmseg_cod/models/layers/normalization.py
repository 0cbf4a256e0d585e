"""Applying MMSegmentation's ``norm_cfg`` to a built module. The replaced layers keep their state-dict names."""

from typing import Any

from mmcv.cnn import build_norm_layer
from torch import nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.layers.replacement import replace_layers

NormConfig = dict[str, Any] | None


def replace_batch_norms(module: nn.Module, norm_cfg: NormConfig) -> None:
    """Replace each ``BatchNorm2d`` of ``module`` with the layer of ``norm_cfg``. None keeps them."""
    if norm_cfg is None:
        return

    def build_norm(batch_norm: Any) -> nn.Module:
        channels = batch_norm.num_features
        if channels % norm_cfg.get("num_groups", 1):
            raise CODError(
                f"{type(module).__name__} normalizes {channels} channels, which num_groups={norm_cfg['num_groups']} "
                f"does not divide. Set norm_cfg=dict(type='GN', num_groups=N) with a divisor N of {channels}."
            )
        norm = build_norm_layer(norm_cfg, channels)[1]
        if type(norm) in (nn.LayerNorm, nn.BatchNorm1d, nn.BatchNorm3d):
            raise CODError(
                f"{type(module).__name__} normalizes (B, C, H, W) maps, which {norm_cfg['type']} does not. "
                "Set norm_cfg=dict(type='BN'), dict(type='SyncBN') or dict(type='GN', num_groups=N)."
            )
        return norm

    replace_layers(module, nn.BatchNorm2d, build_norm)


def configure_layer_norms(blocks: nn.Module, norm_cfg: NormConfig) -> None:
    """Apply ``eps`` and ``requires_grad=False`` of a ViT's ``norm_cfg`` to the layer norms of ``blocks``."""
    if norm_cfg is None:
        return
    if norm_cfg.get("type") != "LN" or not norm_cfg.keys() <= {"type", "eps", "requires_grad"}:
        raise CODError(
            f"A ViT uses layer normalization, but its norm_cfg is {dict(norm_cfg)}. "
            "Remove it, or set norm_cfg=dict(type='LN', eps=1e-6)."
        )
    for norm in blocks.modules():
        if isinstance(norm, nn.LayerNorm):
            norm.eps = norm_cfg.get("eps", norm.eps)
            if not norm_cfg.get("requires_grad", True):
                norm.requires_grad_(False)
