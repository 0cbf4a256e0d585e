# FSANet on ResNet-50 at the paper's size, with a short schedule in mixed precision.
_base_ = [
    "../_base_/models/fsanet.py",
    "../_base_/datasets/cod_352.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]
model = dict(backbone=dict(type="FiveLevelResNet", weights="hf-hub:timm/resnet50.a1_in1k"))
train_dataloader = dict(dataset=dict(exclude_test_repeats=True))
train_cfg = dict(max_epochs=30)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
test_dataloader = dict(batch_size=4)
