# FSANet on ResNet-50, with a size and a schedule small enough for a CPU.
_base_ = [
    "../_base_/models/fsanet.py",
    "../_base_/datasets/cod_352.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]
size = (224, 224)
model = dict(backbone=dict(type="FiveLevelResNet", weights="hf-hub:timm/resnet50.a1_in1k"))
_base_.train_pipeline[2].size = _base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
train_dataloader = dict(batch_size=8, dataset=dict(exclude=_base_.camo_copies, pipeline=_base_.train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
train_cfg = dict(max_epochs=3)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
