"""timm's ViT families behind the stepwise interface: DINOv2 and AugReg, DINOv3, BEiT, SAM."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from timm.layers import resize_rel_pos_bias_table
from timm.models.beit import Beit, gen_relative_position_index
from timm.models.eva import Eva
from timm.models.vision_transformer import VisionTransformer
from timm.models.vision_transformer_sam import VisionTransformerSAM
from torch import Tensor, nn

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import InitConfig
from mmseg_cod.models.backbones.pretrained_vit import PretrainedViT, Tuning, allocate_zeros
from mmseg_cod.models.backbones.stepwise import STRIDE
from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.maps import BicubicResize, Grid, get_grid, to_map, to_tokens
from mmseg_cod.models.layers.normalization import NormConfig
from mmseg_cod.models.precision import get_autocast_dtype


@MODELS.register_module()
class TimmViT(PretrainedViT):
    """One of timm's plain ViTs, such as DINOv2 or AugReg, without its final norm and classifier.

    The grid is always 1/16 of the image: with patch 14 the encoder sees 448 px of a 512 px input.

    Args:
        model_name: timm's name of the architecture.
        weights: ``hf-hub:OWNER/NAME``, a URL or a file. None is random.
        model_args: Passed to timm, such as ``depth`` or ``embed_dim``.
        drop_path_rate, tuning, tuning_rank, tuned_from, with_cp, norm_cfg, init_cfg: As for ``UniPerceiverViT``.
    """

    FAMILY: type[nn.Module] = VisionTransformer
    FAMILY_ARGS: dict[str, Any] = {}
    KEY_RULES: Sequence[tuple[str, str]] = ((r"^register_tokens$", "reg_token"),)

    def __init__(
        self,
        model_name: str,
        weights: str | None = None,
        model_args: dict[str, Any] | None = None,
        drop_path_rate: float = 0.0,
        tuning: Tuning = "frozen",
        tuning_rank: int | None = None,
        tuned_from: int = 0,
        with_cp: bool = False,
        norm_cfg: NormConfig = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(with_cp, init_cfg)
        if not timm.is_model(model_name) or ":" in model_name:
            raise CODError(f"timm {timm.__version__} has no model {model_name!r}. Check the name, or update timm.")
        arguments = {**self.FAMILY_ARGS, **(model_args or {}), "num_classes": 0, "drop_path_rate": drop_path_rate}
        # This family has no buffers, so loading replaces every tensor.
        skips_initialization = weights is not None and self.FAMILY is VisionTransformer
        with torch.device("meta" if skips_initialization else "cpu"):
            vit = timm.models.model_entrypoint(model_name.partition(".")[0])(pretrained=False, **arguments)
        if type(vit) is not self.FAMILY:
            raise CODError(
                f"{model_name} is not a model for {type(self).__name__}. Use TimmViT for plain ViTs and DINOv2, "
                "TimmRoPEViT for DINOv3, TimmBEiT for BEiT and TimmSAM for SAM."
            )
        if skips_initialization:
            allocate_zeros(vit)
        self._adopt_layers(vit)
        self.wiring = {"num_heads": vit.get_submodule("blocks.0.attn").num_heads}
        self.image_resize, self.position_resize = BicubicResize(), BicubicResize(antialias=True)
        self.position_table = ConstantTable()
        self.configure_weights(weights, tuning, tuning_rank, tuned_from, norm_cfg)

    def _adopt_layers(self, vit: Any) -> None:
        """Register the layers up to the last block, under timm's names."""
        self.embed_dims, self.num_prefix_tokens = vit.embed_dim, getattr(vit, "num_prefix_tokens", 0)
        self.cls_token, self.reg_token = getattr(vit, "cls_token", None), getattr(vit, "reg_token", None)
        self.pos_embed, self.patch_embed = vit.pos_embed, vit.patch_embed
        self.norm_pre = getattr(vit, "norm_pre", nn.Identity())
        self.blocks = vit.blocks
        self.positioned_prefix = 0 if getattr(vit, "no_embed_class", False) else self.num_prefix_tokens

    def _resize_positions(self, table: Tensor, grid: Grid) -> Tensor:
        """The position embeddings of all tokens, resized as by timm, with zeros for prefix tokens that have none."""
        positions = table.flatten(1, -2)  # SAM stores (1, h, w, C)
        prefix, patches = positions[:, : self.positioned_prefix], positions[:, self.positioned_prefix :]
        resized = self.position_resize(to_map(patches.float(), self.patch_embed.grid_size), grid)
        positions = torch.cat([prefix, to_tokens(resized).to(table.dtype)], dim=1)
        return F.pad(positions, (0, 0, self.num_prefix_tokens - self.positioned_prefix, 0))

    def embed_patches(self, image: Tensor) -> Tensor:
        grid, patch_size = get_grid(image, STRIDE), self.patch_embed.patch_size
        image = self.image_resize(image, (grid[0] * patch_size[0], grid[1] * patch_size[1]))
        patches = self.patch_embed.norm(to_tokens(self.patch_embed.proj(image)))
        prefix = [
            token.expand(image.shape[0], -1, -1) for token in (self.cls_token, self.reg_token) if token is not None
        ]
        # The residual stream stays in float32 under mixed precision.
        tokens = torch.cat([*prefix, patches.to(torch.promote_types(patches.dtype, torch.float32))], dim=1)
        if self.pos_embed is not None:
            tokens = tokens + self.position_table(self._resize_positions, self.pos_embed, grid)
        return self.norm_pre(tokens)


@MODELS.register_module()
class TimmRoPEViT(TimmViT):
    """A timm ViT with rotary positions, such as DINOv3."""

    FAMILY = Eva
    FAMILY_ARGS = {"dynamic_img_size": True}
    STANDARD_ATTENTION = False

    def _adopt_layers(self, vit: Any) -> None:
        super()._adopt_layers(vit)
        self.rope = vit.rope

    def run_layer(self, index: int, tokens: Tensor, grid: Grid) -> Tensor:
        return self.blocks[index](tokens, rope=self.rope.get_embed(shape=grid))


def _resize_bias_table(table: Tensor, grid: Grid) -> Tensor:
    shape = ((2 * grid[0] - 1) * (2 * grid[1] - 1) + 3, table.shape[1])
    return resize_rel_pos_bias_table(table.cpu(), grid, shape).to(table.device)


def _build_relative_index(grid: Grid, device: torch.device) -> Tensor:
    return gen_relative_position_index(grid).to(device)


@MODELS.register_module()
class TimmBEiT(TimmViT):
    """BEiT. Its tables of relative position biases are resized to each input's grid."""

    FAMILY = Beit
    STANDARD_ATTENTION = False
    KEY_RULES = ((r"^blocks\.(\d+)\.attn\.relative_position_bias_table$", r"bias_tables.\1"),)

    def _adopt_layers(self, vit: Any) -> None:
        super()._adopt_layers(vit)
        self.bias_tables = nn.ParameterList(block.attn.relative_position_bias_table for block in vit.blocks)
        self.resized_bias_tables = nn.ModuleList(ConstantTable() for _ in vit.blocks)
        self.index_table = ConstantTable()
        for block in vit.blocks:  # timm's lookup supports only one grid size
            block.attn.relative_position_bias_table = block.attn.relative_position_index = None

    def run_layer(self, index: int, tokens: Tensor, grid: Grid) -> Tensor:
        resized = self.resized_bias_tables[index](_resize_bias_table, self.bias_tables[index], grid)
        bias = resized.T[None, :, self.index_table(_build_relative_index, grid, tokens.device)]  # (1, heads, N, N)
        return self.blocks[index](tokens, shared_rel_pos_bias=bias.to(get_autocast_dtype(tokens.device)))


@MODELS.register_module()
class TimmSAM(TimmViT):
    """The image encoder of Segment Anything, without its neck."""

    FAMILY = VisionTransformerSAM
    STANDARD_ATTENTION = False
    KEY_RULES = (
        (r"^(image|vision)_encoder\.", ""),  # Meta's file, then that of Transformers
        (r"^layers\.", "blocks."),
        (r"\.layer_norm([12])\.", r".norm\1."),
        (r"^patch_embed\.projection\.", "patch_embed.proj."),
        (r"\.mlp\.lin([12])\.", r".mlp.fc\1."),
    )

    def run_layer(self, index: int, tokens: Tensor, grid: Grid) -> Tensor:
        return self.blocks[index](tokens.unflatten(1, grid)).flatten(1, 2)
