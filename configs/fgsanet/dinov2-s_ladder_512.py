# The bundled model "fast": FGSA-Net's adapter around two narrow layers on a frozen DINOv2-small.
_base_ = [
    "../_base_/models/fgsanet.py",
    "../_base_/datasets/cod_fixed_views.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]
model = dict(
    data_preprocessor=dict(size=_base_.train_size),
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
        cache_dir="work_dirs/feature_cache",
    ),
    neck=dict(
        embed_dims=128,
        img_size=_base_.train_size,
        num_groups=2,
        stem_channels=16,
        num_heads=2,
        ffn_ratio=0.5,
        drop_path_rate=0.0,
        last_extractors=1,
        last_tap_only=True,
    ),
    decode_head=dict(in_channels=[128] * 4, channels=32, dropout_ratio=0.0),
    auxiliary_head=dict(in_channels=128, channels=16, dropout_ratio=0.0),
    test_cfg=dict(calibration=dict(bias=-1.0, temperature=0.4, presence=4.4)),  # chosen on the validation split
)
train_cfg = dict(max_epochs=8, val_interval=8)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
