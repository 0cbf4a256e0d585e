# Table II, Series-Adapter. The paper gives no size, so this one is conventional.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_frozen_512.py"
model = dict(backbone=dict(tuning="series", tuning_rank=64))
