# Fine-tune the bundled model "fast" on your own images/ and masks/. Validation uses val/, or else 10% of them.
_base_ = "./dinov2-s_ladder_512.py"
load_from = "fast"
model = dict(test_cfg=dict(calibration=None))  # the calibration of "fast" is specific to its training data
data = dict(data_root="data/own", exclude=())
train_dataloader = dict(dataset=data)
val_dataloader = dict(dataset=data)
# With val_fraction, the validation split is scored if the data has no test set.
test_dataloader = dict(dataset=dict(val_fraction=0.1, expected_sets=(), **data))
train_cfg = dict(val_interval=1)
optim_wrapper = dict(optimizer=dict(lr=3e-4))
# Warm up for one epoch, however few the images.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=1, convert_to_iter_based=True),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(save_best="val/S"))
del data
