# Table IV, variant 2: FGSAttn in FBNM only.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(fbfe_attention=False))
