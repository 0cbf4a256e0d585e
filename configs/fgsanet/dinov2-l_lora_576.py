# The same recipe on DINOv2-large.
_base_ = "./dinov2-b_lora_576.py"
encoder = dict(
    model_name="vit_large_patch14_dinov2", weights="hf-hub:timm/vit_large_patch14_dinov2.lvd142m", tuning_rank=8
)
model = dict(backbone=dict(encoder=encoder, tap_layers=(12, 17, 21, 24)))
train_cfg = dict(max_epochs=18, val_interval=6)
del encoder
