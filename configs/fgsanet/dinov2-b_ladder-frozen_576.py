# Stage 1 of the bundled model "default": that of "fast" on DINOv2-base, tested at 576 px.
_base_ = "./dinov2-s_ladder-frozen_512.py"
size = (576, 576)
encoder = dict(model_name="vit_base_patch14_dinov2", weights="hf-hub:timm/vit_base_patch14_dinov2.lvd142m")
model = dict(backbone=dict(encoder=encoder))
_base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
val_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
del encoder
