"""A narrow trainable ViT on top of a frozen one: the backbone of the bundled models. Not from the papers."""

import json
from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from mmseg_cod import __version__
from mmseg_cod.checkpoints.pretrained import compute_checksum
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.feature_cache import FeatureCache
from mmseg_cod.models.backbones.initialization import (
    InitConfig,
    apply_initializers,
    load_init_checkpoint,
    split_init_cfg,
)
from mmseg_cod.models.backbones.pretrained_vit import PretrainedViT
from mmseg_cod.models.backbones.stepwise import STRIDE, StepwiseViT
from mmseg_cod.models.layers.maps import get_grid
from mmseg_cod.models.layers.normalization import NormConfig, configure_layer_norms
from mmseg_cod.models.layers.self_attention import replace_standard_attention
from mmseg_cod.models.precision import get_autocast_dtype

# The checksum replaces `weights` in the cache key. The other settings do not affect the frozen layers' output.
_SETTINGS_OUTSIDE_KEY = ("weights", "tuning", "tuning_rank", "tuned_from", "with_cp")


def _is_stochastic(layer: nn.Module) -> bool:
    return (layer.p if isinstance(layer, nn.Dropout) else getattr(layer, "drop_prob", 0)) > 0


@MODELS.register_module()
class LadderViT(StepwiseViT):
    """A few narrow layers whose patch embedding is a mix of a pretrained encoder's features.

    An adapter injects into the narrow layers only. The encoder's frozen layers therefore need no backward
    pass, and their output depends on the image alone and can be cached.

    Args:
        encoder: Config of the pretrained ViT.
        tap_layers: The encoder's features are taken after these numbers of layers.
        embed_dims, depth, num_heads, drop_path_rate: Of the narrow layers.
        drop_rate: Fraction of the encoder's channels that dropout zeroes, per image.
        cache_dir: Directory in which training caches the frozen features, for a pipeline that repeats its
            views (``FixedViews``). None disables the cache.
        cache_gb: Maximum size of the cache, in GiB.
        with_cp: Recompute each narrow layer in the backward pass.
        norm_cfg: Of the narrow layers: ``dict(type='LN', eps=...)``.
        init_cfg: As for ``UniPerceiverViT``. The encoder takes its own.
        trained_from: Train the encoder from this layer on only. Earlier layers keep the tuning that a checkpoint
            gave them, and their features are cached like those of frozen layers.
    """

    def __init__(
        self,
        encoder: dict[str, Any],
        tap_layers: Sequence[int],
        embed_dims: int,
        depth: int,
        num_heads: int,
        drop_path_rate: float = 0.0,
        drop_rate: float = 0.0,
        cache_dir: str | None = None,
        cache_gb: float = 40,
        with_cp: bool = False,
        norm_cfg: NormConfig = None,
        init_cfg: InitConfig = None,
        trained_from: int = 0,
    ) -> None:
        super().__init__(with_cp, init_cfg)
        self.encoder: PretrainedViT = MODELS.build(encoder)
        self.encoder.freeze_layers_before(trained_from)
        self.tap_layers = list(tap_layers)
        if self.tap_layers != sorted(set(tap_layers)) or not 0 < tap_layers[0] <= tap_layers[-1] <= self.encoder.depth:
            raise CODError(
                f"tap_layers must be strictly increasing, from 1 to {self.encoder.depth}, but are {self.tap_layers}."
            )
        if cache_dir is not None and any(map(_is_stochastic, self.encoder.modules())):
            raise CODError(
                "The features of an encoder with drop_path_rate or dropout cannot be cached. Set those rates to 0, "
                "or cache_dir to None."
            )
        self._feature_settings = {key: value for key, value in encoder.items() if key not in _SETTINGS_OUTSIDE_KEY}
        self.embed_dims, self.num_prefix_tokens = embed_dims, 0
        self.wiring = {"tap_layers": self.tap_layers, "num_heads": num_heads}
        self.dropout = nn.Dropout1d(drop_rate)
        self.mix = nn.Linear(len(tap_layers) * self.encoder.embed_dims, embed_dims)
        self.blocks = nn.ModuleList(
            Block(embed_dims, num_heads, qkv_bias=True, drop_path=drop_path_rate) for _ in range(depth)
        )
        replace_standard_attention(self.blocks)
        configure_layer_norms(self.blocks, norm_cfg)
        self.cache = None if cache_dir is None else FeatureCache(cache_dir, cache_gb)

    def init_weights(self) -> None:
        """Apply ``init_cfg``, whose random initializers skip the pretrained encoder."""
        pretrained_cfg, _ = split_init_cfg(self.init_cfg)
        apply_initializers(nn.ModuleDict({"mix": self.mix, "blocks": self.blocks}), self.init_cfg)
        self.encoder.init_weights()
        if pretrained_cfg:
            model_state = self.state_dict()
            has_own_weights = self.encoder.weights is not None or split_init_cfg(self.encoder.init_cfg)[0]
            required_keys = [key for key in model_state if not (has_own_weights and key.startswith("encoder."))]
            load_init_checkpoint(self, pretrained_cfg, (), model_state, required_keys)

    def _compute_cache_key(self, device: torch.device) -> str:
        """Everything except the image and the layer index that determines the frozen features."""
        arithmetic = [device.type, next(self.encoder.parameters()).dtype, get_autocast_dtype(device)]
        versions = [__version__, timm.__version__]  # these define the architecture that the settings select
        key = [self.encoder.checksum, self._feature_settings, arithmetic, versions]
        if fixed_state := self.encoder.get_fixed_tuning_state():  # loading a checkpoint changes it, so hash each time
            key.append(compute_checksum(fixed_state))
        return json.dumps(key, sort_keys=True, default=repr)

    def _encode_image(self, image: Tensor) -> list[Tensor]:
        encoder, grid = self.encoder, get_grid(image, STRIDE)
        encoder.load_pretrained_weights()
        frozen = [end for end in self.tap_layers if end <= encoder.frozen_layers]
        if self.cache is None or not self.training or not frozen or encoder.checksum is None:
            return encoder.compute_taps(encoder.embed_image(image), grid, self.tap_layers)
        taps = self.cache.get_features(
            self._compute_cache_key(image.device),
            frozen,
            image,
            lambda view: encoder.compute_taps(encoder.embed_image(view), grid, frozen),
        )
        return [*taps, *encoder.compute_taps(taps[-1].float(), grid, self.tap_layers[len(frozen) :], start=frozen[-1])]

    def compute_normalized_taps(self, image: Tensor) -> list[Tensor]:
        """The encoder's (B, prefix + N, C) tokens after each of ``tap_layers``."""
        dtype = get_autocast_dtype(image.device)
        return [F.layer_norm(tap.to(dtype), tap.shape[2:]) for tap in self._encode_image(image)]

    def mix_taps(self, taps: Sequence[Tensor]) -> Tensor:
        features = torch.cat([tap[:, self.encoder.num_prefix_tokens :] for tap in taps], dim=2)
        return self.mix(self.dropout(features.mT).mT).float()

    def embed_image(self, image: Tensor) -> Tensor:
        return self.mix_taps(self.compute_normalized_taps(image))
