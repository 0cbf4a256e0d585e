# Table II, ViT-Adapter, and Table IV's baseline: no FGSAttn at all.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(fbnm_attention=False, fbfe_attention=False))
