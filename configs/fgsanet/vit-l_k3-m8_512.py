# Table VII: 8 groups of 3 layers.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(num_groups=8))
