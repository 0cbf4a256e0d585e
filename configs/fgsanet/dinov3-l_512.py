# Not in the papers: DINOv3-large. Its weights have a licence of their own.
_base_ = "./dinov2-l_512.py"
model = dict(
    backbone=dict(
        type="TimmRoPEViT",
        model_name="vit_large_patch16_dinov3",
        weights="hf-hub:timm/vit_large_patch16_dinov3.lvd1689m",
    )
)
