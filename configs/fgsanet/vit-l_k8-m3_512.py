# Table VII: 3 groups of 8 layers.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(num_groups=3))
