# Table IV, variant 1: FGSAttn in FBFE only.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(fbnm_attention=False))
