"""timm's hierarchical networks, such as PVTv2, Swin, ConvNeXt and EfficientNet, as backbones."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from mmseg_cod.checkpoints.pretrained import fetch_weights
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import (
    InitConfig,
    apply_initializers,
    load_init_checkpoint,
    split_init_cfg,
)
from mmseg_cod.models.layers.normalization import NormConfig, replace_batch_norms
from mmseg_cod.models.layers.replacement import replace_layers


def _split_norm_and_activation(layer: Any) -> nn.Sequential:
    """timm's fused layer would lose its activation in the conversion to SyncBN or to another norm."""
    norm = nn.BatchNorm2d(layer.num_features, layer.eps, layer.momentum, layer.affine, layer.track_running_stats)
    norm.load_state_dict(layer.state_dict(), strict=False)
    return nn.Sequential(norm, layer.drop, layer.act)


@MODELS.register_module()
class TimmPyramid(BaseModule):
    """The (B, C, h, w) feature maps of any timm model that supports ``features_only``.

    Unlike MMSegmentation's ``TIMMBackbone``, it downloads only when a training starts, and takes ``--encoder``.

    Args:
        model_name: timm's name of the architecture.
        weights: ``hf-hub:OWNER/NAME``, a URL or a file that timm can load into that model. None is random.
        out_indices: The levels to return. The last four usually have the strides 4, 8, 16 and 32.
        model_args: Passed to timm, such as ``drop_path_rate`` or Swin's ``img_size``.
        with_cp: Recompute activations in the backward pass, if timm supports that for the model.
        norm_cfg: Replaces the batch norms.
        init_cfg: ``Pretrained``, with this module's keys, takes precedence over ``weights``. Other initializers apply
            only without either.
    """

    def __init__(
        self,
        model_name: str,
        weights: str | None,
        out_indices: Sequence[int] = (-4, -3, -2, -1),
        model_args: dict[str, Any] | None = None,
        with_cp: bool = False,
        norm_cfg: NormConfig = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(init_cfg)
        if not timm.is_model(model_name) or ":" in model_name:
            raise CODError(f"timm {timm.__version__} has no model {model_name!r}. Check the name, or update timm.")
        self.model_name, self.weights, self.model_args = model_name, weights, {**(model_args or {})}
        self.model_args |= {"features_only": True, "out_indices": tuple(out_indices)}
        self.timm_model = self._create_model(pretrained=False)
        replace_batch_norms(self.timm_model, norm_cfg)
        if with_cp:
            self.timm_model.set_grad_checkpointing()

    def _create_model(self, **arguments: Any) -> Any:
        model = timm.create_model(self.model_name, **{**self.model_args, **arguments})
        replace_layers(model, BatchNormAct2d, _split_norm_and_activation)
        return model

    def init_weights(self) -> None:
        if pretrained_cfg := split_init_cfg(self.init_cfg)[0]:
            model_state = self.state_dict()
            load_init_checkpoint(self, pretrained_cfg, (), model_state, list(model_state))
        elif self.weights is not None:
            self._load_weights(self.weights)
        else:
            apply_initializers(self, self.init_cfg)

    def _load_weights(self, weights: str) -> None:
        state = read_tensor_file(fetch_weights(weights))["state_dict"]
        error = CODError(f"{weights} does not match timm's {self.model_name}. Pass a file of this architecture.")
        try:  # timm converts the keys, but ignores missing tensors: those differ between two models
            first, second = (
                self._create_model(pretrained=True, num_classes=0, pretrained_cfg_overlay={"state_dict": state})
                for _ in range(2)
            )
        except (RuntimeError, KeyError) as cause:
            raise error from cause
        if not all(map(torch.equal, first.parameters(), second.parameters())):
            raise error
        self.timm_model.load_state_dict(first.state_dict(), strict=False)  # GN has no running statistics
        print_log(f"Pretrained weights: loaded {self.model_name} from {weights}", logger="current")

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        is_channels_last = getattr(self.timm_model, "output_fmt", None) == "NHWC"
        return tuple(f.permute(0, 3, 1, 2) if is_channels_last else f for f in self.timm_model(image))
