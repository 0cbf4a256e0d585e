# Table II, Parallel-Adapter. The paper gives no size, so this one is conventional.
_base_ = "./vit-l_frozen_512.py"
model = dict(backbone=dict(tuning="parallel", tuning_rank=64))
