# Table VII: 6 groups of 4 layers.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(num_groups=6))
