# Table II, Full-Tuning.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_frozen_512.py"
model = dict(backbone=dict(tuning="full"))
optim_wrapper = dict(paramwise_cfg=dict(layer_decay=0.8))
