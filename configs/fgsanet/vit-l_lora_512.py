# Table II, LoRA. The paper gives no size, so this one is conventional.
_base_ = "./vit-l_frozen_512.py"
model = dict(backbone=dict(tuning="lora", tuning_rank=8))
