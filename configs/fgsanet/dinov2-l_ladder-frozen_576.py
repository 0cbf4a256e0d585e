# Stage 1 of the bundled model "large": that of "default" on DINOv2-large.
_base_ = "./dinov2-b_ladder-frozen_576.py"
encoder = dict(model_name="vit_large_patch14_dinov2", weights="hf-hub:timm/vit_large_patch14_dinov2.lvd142m")
model = dict(backbone=dict(encoder=encoder, tap_layers=(12, 17, 21, 24)))
split = dict(exclude=(), exclude_test_repeats=True)  # the images in mmseg_cod/datasets/test_repeats.csv
train_dataloader = dict(dataset=split)
val_dataloader = dict(dataset=split)
del encoder, split
