# Table III: a deformable convolution as the core of FGSAttn.
_base_ = "./vit-l_uperpercv_512.py"
model = dict(neck=dict(fgsattn=dict(core="deform_conv")))
