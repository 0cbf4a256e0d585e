"""The base class of the pretrained ViTs: loading their weights, and selecting the trainable parameters."""

import logging
from abc import abstractmethod
from typing import Any, Literal, get_args

from mmengine.logging import print_log
from timm.layers import Mlp
from torch import Tensor, nn

from mmseg_cod.checkpoints.pretrained_module import PretrainedModule
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import (
    InitConfig,
    apply_initializers,
    load_init_checkpoint,
    split_init_cfg,
)
from mmseg_cod.models.backbones.stepwise import StepwiseViT
from mmseg_cod.models.layers.maps import Grid
from mmseg_cod.models.layers.normalization import NormConfig, configure_layer_norms
from mmseg_cod.models.layers.replacement import replace_layers
from mmseg_cod.models.layers.self_attention import replace_standard_attention
from mmseg_cod.models.layers.tuning import AdaptedMLP, add_lora

Tuning = Literal["frozen", "full", "series", "parallel", "lora", "lora_all"]


def allocate_zeros(module: nn.Module) -> None:
    """Give a module on the meta device zero parameters on the CPU, which is faster than random initialization."""
    for parameter in module.to_empty(device="cpu").parameters():
        nn.init.zeros_(parameter)


def _add_tuning_layers(block: Any, tuning: Tuning, rank: int | None) -> None:
    attention = block.attn
    if tuning in ("series", "parallel"):
        if type(block.mlp) is not Mlp or not isinstance(block.mlp.norm, nn.Identity):
            raise CODError(
                f"tuning={tuning!r} needs an MLP without a gate or a norm. Use 'lora', 'lora_all' or 'full'."
            )
        block.mlp = AdaptedMLP(block.mlp, rank or 64, parallel=tuning == "parallel")
        return
    if hasattr(attention, "qkv_bias_separate"):  # otherwise BEiT and EVA read `qkv.weight` instead of calling `qkv`
        attention.qkv_bias_separate = True
    if tuning == "lora_all":
        replace_layers(block, nn.Linear, lambda layer: add_lora(layer, rank or 16))
    elif attention.qkv is None:  # EVA with separate projections
        attention.q_proj, attention.v_proj = (
            add_lora(attention.q_proj, rank or 8),
            add_lora(attention.v_proj, rank or 8),
        )
    else:
        attention.qkv = add_lora(attention.qkv, rank or 8, is_fused_qkv=True)


class PretrainedViT(StepwiseViT, PretrainedModule):
    """A stepwise ViT with published weights. A subclass builds its layers, then calls ``configure_weights``.

    ``init_weights`` and any computation load the weights, as do the triggers of ``PretrainedModule``.
    """

    STANDARD_ATTENTION = True  # the attention has no positional terms
    init_cfg: InitConfig

    def configure_weights(
        self, weights: str | None, tuning: Tuning, tuning_rank: int | None, tuned_from: int, norm_cfg: NormConfig = None
    ) -> None:
        """Freeze the pretrained parameters, and add or unfreeze those of ``tuning`` from layer ``tuned_from`` on."""
        if tuning not in get_args(Tuning):
            raise CODError(f"Unknown tuning {tuning!r}. Choose from {', '.join(get_args(Tuning))}.")
        if self.STANDARD_ATTENTION:
            replace_standard_attention(self.blocks)
        pretrained_keys = list(self.state_dict())
        self.frozen_layers = self.depth if tuning == "frozen" else tuned_from
        self.requires_grad_(tuning == "full" and tuned_from == 0)
        for block in list(self.blocks)[self.frozen_layers :]:
            if tuning == "full":
                block.requires_grad_(True)
            else:
                _add_tuning_layers(block, tuning, tuning_rank)
        configure_layer_norms(self.blocks, norm_cfg)
        self.set_pretrained_source(weights, pretrained_keys)

    def freeze_layers_before(self, index: int) -> None:
        """Stop training the embedding and the layers before ``index``. Checkpoints still store their tuned tensors."""
        if index > self.frozen_layers:
            trained = {p for block in list(self.blocks)[index:] for p in block.parameters() if p.requires_grad}
            for parameter in self.parameters():
                parameter.requires_grad_(parameter in trained)
            self.frozen_layers = index

    def get_fixed_tuning_state(self) -> dict[str, Tensor]:
        """The parameters that ``freeze_layers_before`` froze. ``checksum`` does not cover them."""
        frozen_keys = set(self.frozen_keys)
        return {key: p.detach() for key, p in self.named_parameters() if not (p.requires_grad or key in frozen_keys)}

    def init_weights(self) -> None:
        if pretrained_cfg := split_init_cfg(self.init_cfg)[0]:
            with self.suspend_loading():
                model_state = self.state_dict()
            omissible_keys = self.frozen_keys if self.weights else []
            load_init_checkpoint(
                self, pretrained_cfg, self.KEY_RULES, model_state, self.pretrained_keys, omissible_keys
            )
        elif self.weights is None:
            apply_initializers(self, self.init_cfg)
            if self.frozen_keys:
                print_log("The encoder is frozen with random weights (weights=None).", "current", logging.WARNING)
        self.load_pretrained_weights()

    @abstractmethod
    def embed_patches(self, image: Tensor) -> Tensor:
        """The implementation of ``embed_image``, which is called after the weights are loaded."""

    def embed_image(self, image: Tensor) -> Tensor:
        self.load_pretrained_weights()
        return self.embed_patches(image)

    def run_layers(self, tokens: Tensor, grid: Grid, start: int, stop: int) -> Tensor:
        self.load_pretrained_weights()
        return super().run_layers(tokens, grid, start, stop)
