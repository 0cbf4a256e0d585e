# FGSA-Net's adapter around two narrow layers on a frozen DINOv2-small.
_base_ = "./fgsanet.py"
model = dict(
    backbone=dict(
        _delete_=True,
        type="LadderViT",
        encoder=dict(
            type="TimmViT",
            model_name="vit_small_patch14_dinov2",
            weights="hf-hub:timm/vit_small_patch14_dinov2.lvd142m",
        ),
        tap_layers=(6, 9, 11, 12),
        embed_dims=128,
        depth=2,
        num_heads=2,
        drop_rate=0.1,
    ),
    neck=dict(
        embed_dims=128,
        num_groups=1,
        stem_channels=8,
        num_heads=2,
        ffn_ratio=0.5,
        drop_path_rate=0.0,
        last_extractors=1,
        plain_stem=True,
    ),
    decode_head=dict(
        _delete_=True,
        type="SubPixelHead",
        in_channels=[8, 128, 128, 128],
        in_index=[0, 1, 2, 3],
        channels=16,
        num_classes=2,
        out_channels=1,
        threshold=0.5,
        dropout_ratio=0.0,
        loss_decode=dict(type="WeightedBCEIoULoss"),
    ),
    auxiliary_head=None,
)
