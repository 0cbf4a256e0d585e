"""The image encoder of Uni-Perceiver (Zhu et al., CVPR 2022), which FGSA-Net keeps frozen."""

import torch
from mmseg.registry import MODELS
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from mmseg_cod.models.backbones.initialization import InitConfig
from mmseg_cod.models.backbones.pretrained_vit import PretrainedViT, Tuning, allocate_zeros
from mmseg_cod.models.backbones.stepwise import STRIDE
from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.maps import BicubicResize, Grid, get_grid, to_map, to_tokens
from mmseg_cod.models.layers.normalization import NormConfig

_PRETRAINED_GRID = (14, 14)


@MODELS.register_module()
class UniPerceiverViT(PretrainedViT):
    """A ViT with a norm after the embedding, layer scale, and neither a class token nor a final norm.

    Args:
        weights: A URL or file, in Uni-Perceiver's own layout or ViT-Adapter's conversion. None is random.
        embed_dims, depth, num_heads: 1024, 24, 16 for the large model; 768, 12, 12 for the base model.
        drop_path_rate: Of the last layer, rising from 0. It is active in training even when frozen.
        tuning: What trains: nothing (``frozen``), everything (``full``), a method of Table II
            (``series``, ``parallel``, ``lora``), or LoRA on every linear layer (``lora_all``).
        tuning_rank: Bottleneck width of that method; by default 64, 64, 8 and 16.
        tuned_from: The first layer that ``tuning`` applies to. Earlier ones stay frozen.
        with_cp: Recompute each layer in the backward pass, to save memory.
        norm_cfg: ``dict(type='LN', eps=...)``, for the norms of the layers.
        init_cfg: ``Pretrained`` takes precedence over ``weights``, and checkpoints then store the whole encoder.
            Other initializers apply only without pretrained weights.
    """

    KEY_RULES = (
        # Uni-Perceiver's own file to ViT-Adapter's conversion ...
        (r"^fused_encoder\.", ""),
        (r"in_proj_(weight|bias)$", r"in_proj.\1"),
        (r"^video_embed\.embeddings\.", "visual_embed.patch_embed.proj."),
        (r"^video_embed\.embeddings_st_pos\.", "visual_embed.patch_embed."),
        (r"^video_embed\.", "visual_embed."),
        # ... and that to timm's block.
        (r"^visual_embed\.patch_embed\.proj\.", "patch_embed."),
        (r"^visual_embed\.patch_embed\.(spatial|temporal)_pos_embed\.weight$", r"\1_positions"),
        (r"^visual_embed\.embeddings_norm\.", "embed_norm."),
        (r"^layers\.", "blocks."),
        (r"\.self_attn\.in_proj\.", ".attn.qkv."),
        (r"\.self_attn\.out_proj\.", ".attn.proj."),
        (r"\.linear([12])\.", r".mlp.fc\1."),
        (r"\.gamma_([12])$", r".ls\1.gamma"),
    )

    def __init__(
        self,
        weights: str | None = None,
        embed_dims: int = 1024,
        depth: int = 24,
        num_heads: int = 16,
        drop_path_rate: float = 0.0,
        tuning: Tuning = "frozen",
        tuning_rank: int | None = None,
        tuned_from: int = 0,
        with_cp: bool = False,
        norm_cfg: NormConfig = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(with_cp, init_cfg)
        self.embed_dims, self.num_prefix_tokens = embed_dims, 0
        self.wiring = {"num_heads": num_heads}
        self.patch_embed = nn.Conv2d(3, embed_dims, STRIDE, STRIDE)
        self.spatial_positions = nn.Parameter(0.02 * torch.randn(14 * 14, embed_dims))
        self.temporal_positions = nn.Parameter(0.02 * torch.randn(8, embed_dims))
        self.embed_norm = nn.LayerNorm(embed_dims)
        rates = torch.linspace(0, drop_path_rate, depth).tolist()
        with torch.device("cpu" if weights is None else "meta"):  # skip the initialization that loading replaces
            self.blocks = nn.ModuleList(
                Block(embed_dims, num_heads, qkv_bias=True, init_values=1.0, drop_path=rate, norm_layer=nn.LayerNorm)
                for rate in rates
            )
        if weights is not None:
            allocate_zeros(self.blocks)
        self.position_resize, self.position_table = BicubicResize(), ConstantTable()
        self.configure_weights(weights, tuning, tuning_rank, tuned_from, norm_cfg)

    def _resize_positions(self, table: Tensor, grid: Grid) -> Tensor:
        return to_tokens(self.position_resize(to_map(table[None], _PRETRAINED_GRID), grid))

    def embed_patches(self, image: Tensor) -> Tensor:
        grid = get_grid(image, STRIDE)
        positions = self.position_table(self._resize_positions, self.spatial_positions, grid)
        # A still image is the first frame of a video.
        return self.embed_norm(to_tokens(self.patch_embed(image)) + positions + self.temporal_positions[0])
