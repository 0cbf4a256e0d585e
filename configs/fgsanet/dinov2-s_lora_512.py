# DINOv2-small with LoRA in every layer. It needs a GPU, and the recipe is untried.
_base_ = [
    "../_base_/models/ladder.py",
    "../_base_/datasets/cod_random_views.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]
model = dict(
    backbone=dict(encoder=dict(tuning="lora_all", drop_path_rate=0.1)),
    neck=dict(stem_channels=16),
    decode_head=dict(in_channels=[16, 128, 128, 128], channels=32),
    test_cfg=dict(extra_views=True),
)
train_cfg = dict(max_epochs=30, val_interval=10)
test_dataloader = dict(batch_size=4)
