# What `make demo` trains: a very small FGSA-Net, from random weights, on generated data.
_base_ = [
    "../_base_/models/fgsanet.py",
    "../_base_/datasets/cod_352.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]
size = (128, 128)
model = dict(
    data_preprocessor=dict(size=size),
    backbone=dict(weights=None, tuning="full", embed_dims=48, depth=4, num_heads=3, drop_path_rate=0.0),
    neck=dict(embed_dims=48, img_size=size, stem_channels=16, num_heads=2, drop_path_rate=0.0),
    decode_head=dict(in_channels=[48] * 4, channels=32),
    auxiliary_head=dict(in_channels=48, channels=16),
)
_base_.train_pipeline[2].size = _base_.test_pipeline[1].size = _base_.tta_pipeline[1].size = size
train_dataloader = dict(
    batch_size=8, num_workers=0, dataset=dict(data_root="data/demo", pipeline=_base_.train_pipeline)
)
test_dataloader = dict(
    num_workers=0, dataset=dict(data_root="data/demo", expected_sets=(), pipeline=_base_.test_pipeline)
)
train_cfg = dict(max_epochs=6)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
default_hooks = dict(logger=dict(interval=20))
