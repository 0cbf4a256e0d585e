# The bundled model "default". Stage 2: it loads stage 1's checkpoint, and adds LoRA in the encoder's last three layers.
_base_ = "./dinov2-b_ladder-frozen_576.py"
# tools/calibrate.py then adds the presence head, which replaces `presence`.
load_from = "work_dirs/dinov2-b_ladder-frozen_576/epoch_4.pth"
model = dict(
    backbone=dict(encoder=dict(tuning="lora_all", tuned_from=9)),
    decode_head=dict(grid_amplitude=1.5),
    test_cfg=dict(calibration=dict(bias=-0.5, temperature=0.7, presence=6.0), extra_views=True),
)
_base_.train_pipeline[2].views += [_base_.extra_view]
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
train_cfg = dict(max_epochs=5, val_interval=5)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
