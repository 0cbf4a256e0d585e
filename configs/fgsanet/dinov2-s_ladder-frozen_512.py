# Stage 1 of the recipe for a CPU, on a frozen DINOv2-small.
_base_ = [
    "../_base_/models/ladder.py",
    "../_base_/datasets/cod_fixed_views.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]
model = dict(
    data_preprocessor=dict(size=_base_.train_size),
    backbone=dict(cache_dir="work_dirs/feature_cache"),
    neck=dict(img_size=_base_.train_size),
)
train_cfg = dict(max_epochs=4, val_interval=4)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
