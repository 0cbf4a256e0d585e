# The same recipe on DINOv2-base, at 576 px.
_base_ = "./dinov2-s_lora_512.py"
size = (576, 576)
encoder = dict(model_name="vit_base_patch14_dinov2", weights="hf-hub:timm/vit_base_patch14_dinov2.lvd142m")
model = dict(data_preprocessor=dict(size=size), backbone=dict(encoder=encoder), neck=dict(img_size=size))
for view in _base_.train_pipeline[2].transforms:
    view[-1].size = size
_base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
train_cfg = dict(max_epochs=24, val_interval=8)
optim_wrapper = dict(optimizer=dict(lr=7e-4))
del encoder, view
