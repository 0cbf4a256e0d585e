# Table VIII: rings of width 8.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(fgsattn=dict(ring_width=8)))
