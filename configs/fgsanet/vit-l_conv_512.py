# Table III: a regular convolution as the core of FGSAttn.
# It trains in the paper's float32. Pass --amp for bfloat16, which is faster where the hardware has it.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(fgsattn=dict(core="conv")))
